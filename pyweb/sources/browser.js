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
  let loaded = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      report((loaded += chunk.length), total);
      controller.enqueue(chunk);
    },
  });
  const body = new Response(response.body.pipeThrough(counter), { headers });
  const blob = await body.blob().catch((error) => {
    if (error.name === "PythonError") throw error;
    throw new Error(`it was cut off after ${loaded} bytes`);
  });
  return { blob, headers, version: versionOf(headers) };
}

export const wrap = (data) => ({ blob: data instanceof Blob ? data : new Blob([data]) });

export const keep = (url, { blob, headers }) =>
  cached((cache) => headers && cache.put(url, new Response(blob, { headers })));

export const forget = (url) => cached((cache) => cache.delete(url));

export const read = ({ blob }, start, end) => blob.slice(start, end).arrayBuffer();
