// Downloads the files of an export, checks them against their hashes, and keeps them by hash.

import { sha256 } from "../../../pyweb/sources/browser.js";
import { warn } from "../env.js";
import { ModelError } from "../errors.js";

export interface HashedFile {
  file: string;
  size: number;
  sha256: string;
}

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

/** Returns a file's content. `report` is told the size of each chunk that arrives. */
async function download(url: string, init: RequestInit, report?: (size: number) => void) {
  const chunks: Bytes[] = [];
  try {
    if (url.startsWith("file:") && node) {
      chunks.push(await node.getBuiltinModule!("fs/promises").readFile(new URL(url)));
      report?.(chunks[0]!.length);
    } else {
      const response = await fetch(url, init);
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      const reader = response.body!.getReader();
      for (let next; !(next = await reader.read()).done; report?.(next.value.length)) {
        chunks.push(next.value);
      }
    }
  } catch (error) {
    init.signal?.throwIfAborted();
    const reason = chunks.length ? "it was cut off" : (error as Error).message;
    throw new ModelError(`${url} cannot be downloaded: ${reason}.`, { cause: error });
  }
  const whole = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
  chunks.reduce((offset, chunk) => (whole.set(chunk, offset), offset + chunk.length), 0);
  return whole;
}

/** The files beside one `model.json`. Each export has a cache, and finds files in all of them. */
export class ExportFiles {
  readonly #cache: Promise<Cache | undefined>;
  #hasWarned = false;

  constructor(
    readonly url: string,
    private readonly usesCache: boolean,
  ) {
    this.#cache = tryStorage(async () =>
      usesCache ? caches.open(`pyweb-exports-v1 ${url}`) : undefined,
    );
  }

  /** Returns the text of `model.json`. Offline, it is the copy that `keepOnly` has stored. */
  async manifest(signal?: AbortSignal): Promise<string> {
    try {
      return new TextDecoder().decode(await download(this.url, { signal, cache: "no-cache" }));
    } catch (error) {
      const isOffline = (error as Error).cause instanceof TypeError;
      const stored =
        isOffline && (await tryStorage(async () => (await this.#cache)?.match(this.url)));
      if (stored) return stored.text();
      throw error;
    }
  }

  /** Stores the manifest, and deletes the files of earlier ones. */
  async keepOnly(manifest: string, files: readonly HashedFile[]): Promise<void> {
    await tryStorage(async () => {
      const [cache, wanted] = [(await this.#cache)!, new Set(files.map(keyOf))];
      for (const { url } of await cache.keys()) if (!wanted.has(url)) await cache.delete(url);
      await cache.put(this.url, new Response(manifest));
    });
  }

  async read(
    entry: HashedFile,
    signal?: AbortSignal,
    report?: (size: number) => void,
  ): Promise<Bytes> {
    const stored = await tryStorage(async () => {
      const response = this.usesCache ? await caches.match(keyOf(entry)) : undefined;
      return new Uint8Array(await response!.arrayBuffer());
    });
    if (stored && (await sha256(stored)) === entry.sha256) {
      report?.(stored.length);
      return stored;
    }
    // The HTTP cache would hold a second copy, and would hold on to a broken one.
    const url = new URL(encodeURIComponent(entry.file), this.url).href;
    const data = await download(url, { signal, cache: "no-store" }, report);
    if (data.length !== entry.size) {
      throw new ModelError(`${url} has ${data.length} bytes, and not ${entry.size}.`);
    }
    if ((await sha256(data)) !== entry.sha256) {
      throw new ModelError(`${url} has been altered: its hash is not the export's.`);
    }
    void this.#store(entry, data);
    return data;
  }

  async #store(entry: HashedFile, data: Bytes): Promise<void> {
    try {
      await (await this.#cache)?.put(keyOf(entry), new Response(data));
    } catch (error) {
      if (!this.#hasWarned) warn(`cannot cache ${this.url}: ${error}`);
      this.#hasWarned = true;
    }
  }
}

const keyOf = (entry: HashedFile) => new URL(`/pyweb-sha256/${entry.sha256}`, location.href).href;
