// Keeps the site's files in the browser, where service-worker.js finds them when it is offline.

import { download, downloadJson } from "./download.js";

const SITE_CACHE = "pyweb-site-v1";
const ROOT = new URL(".", import.meta.url);

/** Starts the service worker. It then keeps what this page has loaded, and all that it will. */
export async function keepWhatIsUsed(): Promise<void> {
  const workers = navigator.serviceWorker;
  const wasControlled = Boolean(workers.controller);
  const controlled = new Promise((resolve) =>
    workers.addEventListener("controllerchange", resolve),
  );
  const { active } = await workers.register(new URL("service-worker.js", ROOT));
  // A forced reload bypasses a worker that is active.
  if (wasControlled || active) return;
  await controlled;
  const again = (url: string) => fetch(url).then((response) => response.blob());
  const now = performance.now();
  // This also sees the files that were asked for before, and are still on their way.
  new PerformanceObserver((entries) => {
    const missed = entries.getEntries().filter(({ startTime }) => startTime < now);
    void Promise.allSettled(missed.map(({ name }) => again(name)));
  }).observe({ type: "resource", buffered: true });
  await again(location.href);
}

/** Returns the size of each of the site's files, by its path. */
export const siteFiles = (): Promise<Record<string, number>> =>
  downloadJson(new URL("files.json", ROOT));

/** Stores every file of the site. `report` is told the size of each, and nothing after an error. */
export async function keepEverything(report: (size: number) => void): Promise<void> {
  const cache = await caches.open(SITE_CACHE);
  const waiting = Object.entries(await siteFiles());
  const folders = ROOT.pathname.split("/").slice(0, -1).map(decodeURIComponent);
  const failed = new AbortController();
  const { signal } = failed;

  async function work(): Promise<void> {
    for (let file; !signal.aborted && (file = waiting.pop()); report(file[1])) {
      const names = [...folders, ...file[0].split("/")];
      const url = new URL(names.map(encodeURIComponent).join("/"), ROOT);
      await download(url, (response) => cache.put(url, response), { cache: "no-store", signal });
    }
  }

  await Promise.all([work(), work(), work()].map((x) => x.catch((error) => failed.abort(error))));
  signal.throwIfAborted();
}
