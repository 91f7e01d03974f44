// Keeps what Python has compiled for a model in the Cache API: its plans, and its packed weights.
//
// Each model has a cache, whose name holds the format's version, pyweb's build, and a hash of the
// model, its options and the adapter. A cache of another build is never read.

import { contentHash, currentVersion, Offline, sha256 } from "../../../pyweb/sources/browser.js";
import { warn } from "../env.js";
import type { Request } from "./compiled.js";
import { tryStorage } from "./files.js";
import type { Decoder, ValueInfo } from "./model.js";

declare const BUILD: string;

const PREFIX = "pyweb-plans-v1 ";
const MOST_MODELS = 16;
const MOST_PLANS = 128;

export interface Interface {
  inputs: ValueInfo[];
  outputs: ValueInfo[];
  overridable: ValueInfo[];
  /** The files that were downloaded. `mayStore` is false if their server has said "no-store". */
  downloads: { url: string; version: string; mayStore: boolean }[];
}

interface Content {
  interface?: Interface;
  entries: [string, string][];
  decoder?: Decoder;
  plans: string[];
}

/** Returns what identifies a file: its URL, or the hash of its content. */
const identity = (file: string | Blob) => (typeof file === "string" ? file : contentHash(file));

async function nameFor({ model, externalData, ...settings }: Request): Promise<string> {
  const tuning = new Map(settings.entries).get("pyweb.tuning_file");
  const parts: unknown[] = [settings, await identity(model)];
  if (tuning) parts.push(await (await fetch(tuning, { cache: "no-cache" })).text());
  for (const { path, data } of externalData) parts.push(path, await identity(data));
  return `${PREFIX}${BUILD} ${await sha256(new TextEncoder().encode(JSON.stringify(parts)))}`;
}

const keyOf = (name: string) => new URL(`/pyweb-plans/${name}`, location.href).href;

export class PlanStore {
  content: Content = { entries: [], plans: [] };
  /** Settles when all that has been added is stored. */
  written: Promise<unknown> = Promise.resolve();
  /** Whether the content is used unchecked, because a server cannot be reached. */
  isOffline = false;
  #cache?: Cache;

  private constructor(private readonly name?: string) {}

  /** Returns the store for a model. It is empty if a file has changed or gone on its server. */
  static async open(request: Request, isWanted: boolean): Promise<PlanStore> {
    const store = new PlanStore(isWanted ? await tryStorage(() => nameFor(request)) : undefined);
    await tryStorage(async () => {
      if (!store.name || !(await caches.has(store.name))) return;
      const cache = await caches.open(store.name);
      const content: Content = await (await cache.match(keyOf("index")))!.json();
      const checks = content.interface!.downloads.map(async ({ url, version }) => {
        try {
          return (await currentVersion(url)) === version ? "current" : "stale";
        } catch (error) {
          return error instanceof Offline ? "offline" : "stale";
        }
      });
      const states = await Promise.all(checks);
      if (states.includes("stale")) return;
      [store.content, store.#cache, store.isOffline] = [content, cache, states.includes("offline")];
    });
    return store;
  }

  /** Records what Python has opened, and clears the store if that differs from what it held. */
  async describe(opened: Interface): Promise<void> {
    if (JSON.stringify(opened) === JSON.stringify(this.content.interface)) return;
    this.content = { interface: opened, entries: [], plans: [] };
    this.#cache = await tryStorage(async () => {
      if (!this.name) return;
      const own = (await caches.keys()).filter((x) => x.startsWith(PREFIX) && x !== this.name);
      const kept = own.filter((x) => x.startsWith(`${PREFIX}${BUILD} `)).slice(1 - MOST_MODELS);
      for (const name of [this.name, ...own]) if (!kept.includes(name)) await caches.delete(name);
      if (opened.downloads.every((file) => file.mayStore)) return caches.open(this.name);
    });
    this.add({});
  }

  add({ entries = [], plans = [], decoder = this.content.decoder }: Partial<Content>): void {
    const { content } = this;
    content.entries = [...new Map([...content.entries, ...entries])];
    content.plans = [...new Set([...content.plans, ...plans])].slice(-MOST_PLANS);
    content.decoder = decoder;
    this.#put("index", () => JSON.stringify(content));
  }

  async weight(name: string, size: number): Promise<Uint8Array[] | undefined> {
    const data = await tryStorage(async () =>
      (await this.#cache?.match(keyOf(name)))?.arrayBuffer(),
    );
    return data && data.byteLength >= size ? [new Uint8Array(data)] : undefined;
  }

  addWeight(name: string, pieces: Uint8Array[]): void {
    const blob = this.#cache && new Blob(pieces as BlobPart[]);
    this.#put(name, () => blob!);
  }

  #put(name: string, body: () => BodyInit): void {
    const cache = this.#cache;
    if (!cache) return;
    const put = () => this.#cache && cache.put(keyOf(name), new Response(body()));
    this.written = this.written.then(put).catch((error) => {
      warn(`cannot cache this model's plans: ${error}`);
      this.#cache = undefined;
      return tryStorage(() => caches.delete(this.name!));
    });
  }
}
