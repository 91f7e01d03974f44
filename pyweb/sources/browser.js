// The browser half of sources/browser.py: downloads, with a copy of each in the Cache API.
//
// Every download asks the server, by the browser's own conditional request. A file's version is its
// ETag where the page can see one, and otherwise the hash of its content. The stored copy is used
// if the answer has its version, or if the server cannot be reached at all.
// A file is a Blob, which the browser may keep on disk, and which is read a piece at a time.

const CACHE = "pyweb-models-v1";
const HASHED_AT_ONCE = 2 ** 26; // bytes
const HUB_BRANCH = /^(https:\/\/huggingface\.co)\/([^/]+\/[^/]+)\/resolve\/([^/]+)\//;

/** The server cannot be reached at all. */
export class Offline extends Error {}

/** Returns the type of the answer to a HEAD request, such as "opaque", if there is one. */
const probe = (url, mode) =>
  fetch(url, { method: "HEAD", mode, cache: "no-store" }).then(
    ({ type }) => type,
    () => undefined,
  );

/** Returns why a request has failed, which `fetch` does not tell. */
async function diagnose(url) {
  let isForbidden = false;
  const { origin } = new URL(url);
  const listener = [
    "securitypolicyviolation",
    (x) => (isForbidden ||= x.disposition === "enforce" && x.blockedURI.startsWith(origin)),
  ];
  globalThis.addEventListener?.(...listener);
  // The answer is opaque if it comes from another origin, to which a redirect may have led.
  const lacksCors = !(await probe(url, "cors")) && (await probe(url, "no-cors")) === "opaque";
  const isUp = lacksCors || (await probe(origin, "no-cors"));
  await new Promise((resume) => setTimeout(resume)); // a violation is reported in a later task
  globalThis.removeEventListener?.(...listener);
  if (lacksCors) {
    return new Error("its server sends no CORS header (Access-Control-Allow-Origin) for this page");
  }
  if (isForbidden) return new Error("the page's content security policy (connect-src) forbids it");
  if (isUp) return new Error("it is blocked or cut off, but its server is up");
  return new Offline("its server cannot be reached");
}

/** Returns a successful response, or throws why there is none. */
export async function request(url, init) {
  const response = await fetch(url, init).catch(async (error) => {
    init.signal?.throwIfAborted();
    throw url.startsWith("http") ? await diagnose(url) : error;
  });
  if (!response.ok) throw new Error(`HTTP ${response.status} ${response.statusText}`.trim());
  return response;
}

export async function sha256(data) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Returns whether data has a hash. A page that is not secure cannot tell, and trusts it. */
export const hasHash = async (data, hash) => !crypto.subtle || (await sha256(data)) === hash;

/** Returns a hash of a Blob, which need not fit in memory. */
export async function contentHash(blob) {
  let hashes = "";
  for (let start = 0; start < blob.size; start += HASHED_AT_ONCE) {
    hashes += await sha256(await blob.slice(start, start + HASHED_AT_ONCE).arrayBuffer());
  }
  return sha256(new TextEncoder().encode(hashes));
}

const mayStore = ({ headers }) => !/\bno-store\b/i.test(headers.get("cache-control"));

/** Returns the version that a response states. An ETag holds only for the file that it came from. */
function statedVersion(response) {
  const tag = mayStore(response) && response.headers.get("etag");
  if (tag) return response.redirected ? `${tag} ${new URL(response.url).pathname}` : tag;
}

/** Returns the version of the file that the server has now. */
export async function currentVersion(url) {
  const response = await request(url, { cache: "no-cache" });
  const stated = statedVersion(response);
  if (stated) void response.body.cancel();
  return stated ?? contentHash(await response.blob());
}

/** For a file on the hub, returns the URLs of its branch and of that branch's present commit. */
async function hubCommit(url) {
  const [branch, hub, repository, revision] = HUB_BRANCH.exec(url) ?? [];
  if (!branch || /^[0-9a-f]{40}$/.test(revision)) return undefined;
  try {
    const about = `${hub}/api/models/${repository}/revision/${revision}`;
    const { sha } = await (await fetch(about, { cache: "no-store" })).json();
    return sha && [branch, `${hub}/${repository}/resolve/${sha}/`];
  } catch {
    return undefined; // the request for the file itself tells what is wrong
  }
}

// Storage may be forbidden or full. A model then still loads, and is downloaded again next time.
async function inCache(use) {
  try {
    return await use(await caches.open(CACHE));
  } catch {
    return undefined;
  }
}

/** Returns a response's content, and calls `report(loaded, total)` on the way. */
async function receive(response, report) {
  const { headers } = response;
  const total = headers.has("content-encoding") ? 0 : Number(headers.get("content-length"));
  let [loaded, wasCutOff] = [0, false];
  const reader = response.body.getReader();
  const counted = new ReadableStream({
    async pull(controller) {
      const { done, value } = await reader.read().catch((error) => {
        wasCutOff = true;
        throw error;
      });
      if (done) return controller.close();
      report((loaded += value.length), total);
      controller.enqueue(value);
    },
    cancel: () => reader.cancel(),
  });
  return new Response(counted, { headers }).blob().catch((error) => {
    if (error.name === "PythonError") throw error;
    if (wasCutOff) throw new Error(`it was cut off after ${loaded} bytes`);
    throw new Error(
      `the browser's storage is full after ${loaded} bytes. Free some disk space, or leave private mode`,
    );
  });
}

/**
 * Returns a file: {blob, version, mayStore, isStored, isOffline, commit, finalUrl}.
 *
 * `first` is the first file that was downloaded for the same model. The others belong with it: they
 * come from the same commit of the hub, and are offline copies only if it is one.
 * `address` is where to ask for it, if that is not the `url` under which it is stored.
 */
export async function download(url, report, { usesCache = true, first, address } = {}) {
  const stored = usesCache ? await inCache((cache) => cache.match(url)) : undefined;
  const storedVersion = stored?.headers.get("etag");
  const storedFile = async () => ({
    blob: await stored.blob(),
    version: storedVersion,
    mayStore: true,
    isStored: true,
    isOffline: false,
  });
  const commit = first ? first.commit : await hubCommit(url);
  let response;
  try {
    if (first?.isOffline) throw new Offline("its server cannot be reached");
    address ??= commit ? url.replace(...commit) : url;
    response = await request(address, { cache: usesCache ? "no-cache" : "no-store" });
  } catch (error) {
    if (!(error instanceof Offline && stored && (!first || first.isOffline))) throw error;
    return { ...(await storedFile()), isOffline: true };
  }
  const [stated, finalUrl] = [statedVersion(response), response.url];
  if (stated && stated === storedVersion) {
    void response.body.cancel();
    return { ...(await storedFile()), commit, finalUrl };
  }
  const blob = await receive(response, report);
  // A page that is not secure can neither hash nor store.
  const version = stated ?? (crypto.subtle && (await contentHash(blob)));
  const isStored = mayStore(response) && Boolean(stored) && version === storedVersion;
  return {
    blob,
    version,
    mayStore: mayStore(response),
    isStored,
    isOffline: false,
    commit,
    finalUrl,
  };
}

export const wrap = (data) => ({ blob: data instanceof Blob ? data : new Blob([data]) });

/** Stores a download, and returns "" or else why it cannot. */
export async function keep(url, { blob, version }) {
  try {
    const headers = { etag: version, "content-type": blob.type };
    await (await caches.open(CACHE)).put(url, new Response(blob, { headers }));
    return "";
  } catch (error) {
    return error.name === "QuotaExceededError" ? "it exceeds the storage quota" : error.message;
  }
}

export const forget = (url) => inCache((cache) => cache.delete(url));

export const read = ({ blob }, start, end) => blob.slice(start, end).arrayBuffer();
