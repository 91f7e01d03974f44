// Asks the server first, and keeps its answers for when it fails or cannot be reached.
// JupyterLite's worker follows in the same file, and gets the requests that this leaves alone.

{
  const SITE_CACHE = "pyweb-site-v1";

  // A name can be spelled in several ways, as with "@" or "%40". This is how saving.ts spells it.
  const keyOf = (url) => {
    const names = url.pathname.replace(/\/$/, "/index.html").split("/");
    return url.origin + names.map(decodeURIComponent).map(encodeURIComponent).join("/");
  };

  // pyweb keeps models and their weights itself, and asks for them in these ways.
  const isKeptByPyweb = ({ cache, destination }, key) =>
    cache === "no-store" || (cache === "no-cache" && !destination && !key.endsWith(".json"));

  // A 404 is kept too, since JupyterLite asks for optional files, but it never replaces a file.
  const keep = async (key, response) => {
    const cache = await caches.open(SITE_CACHE);
    const stored = await cache.match(key);
    const etag = response.headers.get("etag");
    if (stored?.ok && (!response.ok || (etag && etag === stored.headers.get("etag")))) {
      response.body?.cancel();
    } else {
      await cache.put(key, response);
    }
  };

  const answer = async (event, key) => {
    const response = await fetch(event.request).catch(() => Response.error());
    if (response.type === "error" || response.status >= 500) {
      return (await caches.match(key, { cacheName: SITE_CACHE })) ?? response;
    }
    if ([200, 404].includes(response.status) && !isKeptByPyweb(event.request, key)) {
      event.waitUntil(keep(key, response.clone()).catch(() => {}));
    }
    return response;
  };

  self.addEventListener("fetch", (event) => {
    const url = new URL(event.request.url);
    const isFile = event.request.method === "GET" && !url.pathname.endsWith("-heartbeat");
    if (isFile && url.origin === location.origin) event.respondWith(answer(event, keyOf(url)));
  });
}
