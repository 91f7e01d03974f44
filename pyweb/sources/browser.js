// The browser half of sources/browser.py: downloads, kept in the Cache API.
// A file is a Blob, which the browser may keep on disk, and which is read a piece at a time.

const CACHE = "pyweb-models-v1";
const VERSION = ["etag", "last-modified", "content-length"];

const versionOf = (headers) => [...headers].filter(([name]) => VERSION.includes(name));

// Storage may be forbidden or full. A model then still loads, and is downloaded again next time.
const cached = async (use) => {
  try {
    return await use(await caches.open(CACHE));
  } catch {
    return undefined;
  }
};

// Offline, or where the server will not say, the stored copy is taken to be current.
export async function isCurrent(url, stored) {
  const now = await fetch(url, { method: "HEAD", cache: "no-store" }).catch(() => undefined);
  if (!now?.ok) return true;
  return VERSION.every(
    (name) => !now.headers.has(name) || now.headers.get(name) === stored.get(name),
  );
}

export async function download(url, report) {
  const stored = await cached((cache) => cache.match(url));
  if (stored && (await isCurrent(url, stored.headers))) {
    return { blob: await stored.blob(), version: versionOf(stored.headers) };
  }
  // The HTTP cache would hold a second copy, and would hold on to a broken one.
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(`HTTP ${response.status} ${response.statusText}`.trim());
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
  const blob = await new Response(counted, { headers }).blob().catch((error) => {
    if (error.name === "PythonError") throw error;
    if (wasCutOff) throw new Error(`it was cut off after ${loaded} bytes`);
    throw new Error(
      `the browser's storage is full after ${loaded} bytes. Free some disk space, or leave private mode`,
    );
  });
  return { blob, headers, version: versionOf(headers) };
}

export const wrap = (data) => ({ blob: data instanceof Blob ? data : new Blob([data]) });

/** Stores a download, and returns "" or else why it cannot. */
export async function keep(url, { blob, headers }) {
  try {
    if (headers) await (await caches.open(CACHE)).put(url, new Response(blob, { headers }));
    return "";
  } catch (error) {
    return error.name === "QuotaExceededError" ? "it exceeds the storage quota" : error.message;
  }
}

export const forget = (url) => cached((cache) => cache.delete(url));

export const read = ({ blob }, start, end) => blob.slice(start, end).arrayBuffer();
