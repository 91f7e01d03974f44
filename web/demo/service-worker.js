// Asks the server first, and keeps its answers for when it cannot be reached.
// JupyterLite's worker follows in the same file, and gets the requests that this leaves alone.

{
  const SITE_CACHE = "pyweb-site-v1";

  // A name can be spelled in several ways, as with "@" or "%40". This is how saving.ts spells it.
  const keyOf = (url) => {
    const names = url.pathname.replace(/\/$/, "/index.html").split("/");
    return url.origin + names.map(decodeURIComponent).map(encodeURIComponent).join("/");
  };

  const keep = async (key, response) => {
    const cache = await caches.open(SITE_CACHE);
    const stored = await cache.match(key);
    const version = ({ headers }) => headers.get("etag") ?? headers.get("last-modified");
    if (stored && version(stored) && version(stored) === version(response)) response.body?.cancel();
    else await cache.put(key, response);
  };

  const answer = async (event, key) => {
    try {
      const response = await fetch(event.request);
      // pyweb keeps models itself, and asks for them with "no-store".
      if ([200, 404].includes(response.status) && event.request.cache !== "no-store") {
        event.waitUntil(keep(key, response.clone()).catch(() => {}));
      }
      return response;
    } catch {
      return (await caches.match(key, { cacheName: SITE_CACHE })) ?? Response.error();
    }
  };

  self.addEventListener("fetch", (event) => {
    const url = new URL(event.request.url);
    const isFile = event.request.method === "GET" && !url.pathname.endsWith("-heartbeat");
    if (isFile && url.origin === location.origin) event.respondWith(answer(event, keyOf(url)));
  });
}
