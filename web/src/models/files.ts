// Downloads the files of an export, checks them against their hashes, and keeps them by hash.

import { hasHash, Offline, request } from "../../../pyweb/sources/browser.js";
import { warn } from "../env.js";
import { ModelError } from "../errors.js";
import type { HashedFile, Manifest } from "./wire.js";

/** Node has no `location`, and its `fetch` reads no files. */
const node = (globalThis as { process?: { getBuiltinModule?(name: string): any } }).process;

/** Returns the absolute form of a URL, a path in Node, or "hf:owner/repository/file". */
export function absolute(name: string | URL): string {
  const onHub = `${name}`.replace(
    /^hf:([^/]+\/[^/@]+)(?:@([^/]+))?(?:\/(.*))?$/,
    (_, repository: string, revision = "main", file = "") =>
      `https://huggingface.co/${repository}/resolve/${revision}/${file}` +
      (/(^|\/)$/.test(file) ? "config.json" : ""), // which stands for a folder of safetensors
  );
  if (globalThis.location) return new URL(onHub, location.href).href;
  return /^\w\w+:/.test(onHub) ? onHub : node!.getBuiltinModule!("url").pathToFileURL(onHub).href;
}

/** Storage may be absent, forbidden or full. A model then still loads, only not from there. */
export async function tryStorage<T>(use: () => Promise<T>): Promise<T | undefined> {
  try {
    return await use();
  } catch {
    return undefined;
  }
}

type Bytes = Uint8Array<ArrayBuffer>;

/** Returns a file's content and its final URL. `report` is told the size of each chunk. */
async function download(url: string, init: RequestInit, report?: (size: number) => void) {
  const chunks: Bytes[] = [];
  let response: Response | undefined;
  try {
    if (url.startsWith("file:") && node) {
      chunks.push(await node.getBuiltinModule!("fs/promises").readFile(new URL(url)));
      report?.(chunks[0]!.length);
    } else {
      const reader = (response = await request(url, init)).body!.getReader();
      for (let next; !(next = await reader.read()).done; report?.(next.value.length)) {
        chunks.push(next.value);
      }
    }
  } catch (error) {
    init.signal?.throwIfAborted();
    const reason = response ? "it was cut off" : (error as Error).message;
    throw new ModelError(`${url} cannot be downloaded: ${reason}.`, { cause: error });
  }
  const data = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
  chunks.reduce((offset, chunk) => (data.set(chunk, offset), offset + chunk.length), 0);
  const isPage = response?.headers.get("content-type")?.includes("html");
  return { data, isPage, url: response?.url || url };
}

const CACHE_PREFIX = "pyweb-exports-v1 ";
const KEEP_TOGETHER =
  "A bundler must not move or inline model.json: serve the export's folder as it is.";
const REPLACED = "The export has been replaced on its server. Create a new session.";

const inlined = () => new ModelError(`the manifest has no folder. ${KEEP_TOGETHER}`);

/** Refuses a manifest that an app has imported as JSON, and passes in place of its URL. */
export function refuseParsedManifest(model: unknown): void {
  if ((model as Manifest | undefined)?.format === "pyweb-model") throw inlined();
}

const keyOf = (entry: HashedFile) => new URL(`/pyweb-sha256/${entry.sha256}`, location.href).href;
const withoutQuery = (url: string) => url.split("?")[0];

/**
 * The files beside one `model.json`.
 *
 * Each export has a cache that holds all that it needs offline. It copies files from other caches
 * where it can. Nothing is deleted until `commit`, when the new version is whole.
 */
export class ExportFiles {
  isOfflineCopy = false;
  #text = "";
  /** The manifest's URL after any redirect. */
  #finalUrl: string;
  /** Is dropped when storing has failed. */
  #cache: Promise<Cache | undefined> | undefined;
  #isCommitted = false;
  #read = new Set<HashedFile>();
  #writes: Promise<void>[] = [];

  constructor(
    readonly url: string,
    private readonly usesCache: boolean,
  ) {
    if (/^(data|blob):/.test(url)) throw inlined();
    this.#finalUrl = url;
    if (usesCache) this.#cache = tryStorage(() => caches.open(CACHE_PREFIX + url));
  }

  /** Returns the text of `model.json`, always the same. Offline, it is the stored copy. */
  async manifest(signal?: AbortSignal): Promise<string> {
    if (this.#text) return this.#text;
    try {
      [this.#text, this.#finalUrl] = await this.#currentManifest(signal);
    } catch (error) {
      const isOffline = (error as Error).cause instanceof Offline;
      const stored =
        isOffline && (await tryStorage(async () => (await this.#cache)?.match(this.url)));
      if (!stored) throw error;
      [this.#text, this.isOfflineCopy] = [await stored.text(), true];
    }
    return this.#text;
  }

  /** Makes this version the offline copy, once what was read is stored, and deletes earlier ones. */
  async commit(files: readonly HashedFile[]): Promise<void> {
    await Promise.all(this.#writes);
    const replace = async () => {
      const [cache, own] = [await this.#cache, CACHE_PREFIX + this.url];
      if (!cache || this.isOfflineCopy || this.#isCommitted) return;
      this.#isCommitted = true;
      // Another version, in another tab or session, may have deleted some of it meanwhile.
      for (const entry of this.#read) {
        if (!(await caches.match(keyOf(entry), { cacheName: own }))) return;
      }
      await cache.put(this.url, new Response(this.#text));
      const wanted = new Set([...files.map(keyOf), this.url]);
      for (const { url } of await cache.keys()) if (!wanted.has(url)) await cache.delete(url);
      for (const name of await caches.keys()) {
        if (name !== own && withoutQuery(name) === withoutQuery(own)) await caches.delete(name);
      }
    };
    await tryStorage(() => navigator.locks.request(CACHE_PREFIX, replace));
  }

  async read(
    entry: HashedFile,
    signal?: AbortSignal,
    report?: (size: number) => void,
  ): Promise<Bytes> {
    const stored = (cache?: Cache | CacheStorage) =>
      tryStorage(async () => {
        const data = new Uint8Array(await (await cache!.match(keyOf(entry)))!.arrayBuffer());
        return (await hasHash(data, entry.sha256)) ? data : undefined;
      });
    const own = await stored(await this.#cache);
    let data = own ?? (this.usesCache ? await stored(globalThis.caches) : undefined);
    if (data) report?.(data.length);
    data ??= await this.#download(entry, signal, report);
    this.#read.add(entry);
    if (!own) this.#writes.push(this.#store(entry, data));
    return data;
  }

  urlOf(entry: HashedFile, manifest = this.#finalUrl): string {
    return new URL(encodeURIComponent(entry.file) + new URL(manifest).search, manifest).href;
  }

  async #currentManifest(signal?: AbortSignal): Promise<[text: string, finalUrl: string]> {
    const { data, url } = await download(this.url, { signal, cache: "no-cache" });
    return [new TextDecoder().decode(data), url];
  }

  async #download(entry: HashedFile, signal?: AbortSignal, report?: (size: number) => void) {
    const beside = async (manifest: string): Promise<Bytes> => {
      const url = this.urlOf(entry, manifest);
      // The HTTP cache would hold a second copy, and would hold on to a broken one.
      const { data, isPage } = await download(url, { signal, cache: "no-store" }, report);
      if (data.length !== entry.size) {
        const fault = `has ${data.length} bytes, and not ${entry.size}`;
        throw new ModelError(`${url} ${isPage ? "is an HTML page" : fault}.`);
      }
      if (!(await hasHash(data, entry.sha256))) {
        throw new ModelError(`${url} has been altered: its hash is not the export's.`);
      }
      return data;
    };

    try {
      // A host such as the Hugging Face hub redirects each file to a place of its own.
      return await beside(this.#finalUrl).catch((error) => {
        if (this.#finalUrl === this.url) throw error;
        return beside(this.url).catch(() => Promise.reject(error));
      });
    } catch (error) {
      signal?.throwIfAborted();
      const { message } = error as Error;
      // A file that is gone may show as any failure: many servers send their 404 without CORS.
      const [now] = await this.#currentManifest(signal).catch(() => [this.#text]);
      if (now !== this.#text) throw new ModelError(`${message} ${REPLACED}`);
      if (/HTTP 40[34]|HTML page/.test(message))
        throw new ModelError(`${message} ${KEEP_TOGETHER}`);
      throw error;
    }
  }

  async #store(entry: HashedFile, data: Bytes): Promise<void> {
    try {
      await (await this.#cache)?.put(keyOf(entry), new Response(data));
    } catch (error) {
      if (this.#cache) warn(`cannot cache ${this.url}: ${error}`);
      this.#cache = undefined;
    }
  }
}
