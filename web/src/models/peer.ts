// Opens an ONNX model on the app's own onnxruntime-web, which is an optional peer of the package.

import { download, type Download, forget, keep } from "../../../pyweb/sources/browser.js";
import { warn } from "../env.js";
import { ModelError } from "../errors.js";
import { type SessionOptions, toUrlOrBlob } from "../options.js";
import { openOnOrt, type Ort } from "./fallback.js";
import type { Model } from "./model.js";

const NOT_ONNX = /(\.gguf|\.json)$/i;
const MISSING_FILE = /external data file "+([^"]+)"/;

const nameOf = (provider: string | { name: string }) =>
  typeof provider === "string" ? provider : provider.name;

/** Returns onnxruntime-web, if the app has it. A bundler may leave an empty module in its place. */
async function importPeer(hasWebNN: boolean): Promise<Ort | undefined> {
  try {
    const ort = hasWebNN
      ? await import("onnxruntime-web/all")
      : await import("onnxruntime-web/wasm");
    return ort.InferenceSession && ort;
  } catch {
    return undefined;
  }
}

const isOnnx = (file: string | Blob) =>
  !NOT_ONNX.test(typeof file === "string" ? new URL(file).pathname : "");

/** Returns whether the options ask for WebNN first, and the model, browser and app allow it. */
export async function usesWebNN(file: string | Blob, options: SessionOptions): Promise<boolean> {
  if (options.executionProviders?.map(nameOf)[0] !== "webnn" || !isOnnx(file)) return false;
  // A browser may have the API, and nothing behind it on this platform.
  const { ml } = navigator as { ml?: { createContext(): Promise<{ destroy?(): void }> } };
  const context = await ml?.createContext().catch(() => undefined);
  context?.destroy?.();
  return Boolean(context && (await importPeer(true)));
}

/** The files of one model, which are stored as `pyweb.sources.browser` stores them. */
class Files {
  readonly #downloads = new Map<string, Download>();

  constructor(private readonly options: SessionOptions) {}

  get isOffline(): boolean {
    return [...this.#downloads.values()].some((file) => file.isOffline);
  }

  async read(file: string | Blob): Promise<Uint8Array> {
    if (typeof file !== "string") return new Uint8Array(await file.arrayBuffer());
    const { onProgress, cache = true, signal } = this.options;
    const [first] = this.#downloads.values();
    const report = (loaded: number, total: number) => {
      signal?.throwIfAborted();
      onProgress?.(file, loaded, total || undefined);
    };
    const found = await download(file, report, { usesCache: cache, first }).catch((error) => {
      signal?.throwIfAborted();
      throw new ModelError(`${file} cannot be downloaded: ${error.message}.`);
    });
    this.#downloads.set(file, found);
    return this.read(found.blob);
  }

  async store(): Promise<void> {
    if (this.options.cache === false) return;
    const changed = [...this.#downloads].filter(([, file]) => !file.isStored);
    for (const [url] of changed) await forget(url);
    for (const [url, file] of changed) {
      const reason = file.mayStore && (await keep(url, file));
      if (reason) warn(`cannot cache ${url}, and will download it again: ${reason}.`);
    }
  }
}

/** Returns where the external data at `path` is: among the options, or beside the model's URL. */
function locate(path: string, model: string | Blob, { externalData = [] }: SessionOptions) {
  const given = externalData.map((x) => (typeof x === "string" ? { path: x, data: x } : x));
  const plain = (name: string) => name.replace(/^\.\//, "");
  const entry = given.find((x) => plain(x.path) === plain(path));
  if (entry) return toUrlOrBlob(entry.data);
  const parts = path.split(/[/\\]/);
  if (typeof model !== "string" || parts.includes("..") || !parts[0]) return undefined;
  return new URL(parts.map(encodeURIComponent).join("/") + new URL(model).search, model).href;
}

/**
 * Returns a function that opens a model with no GPU device. `onNumpy` opens it in Python. That
 * serves where the app lacks onnxruntime-web, where that refuses the model, and for `generate`.
 */
export function withoutGpu(
  file: string | Blob,
  options: SessionOptions,
  onNumpy: (signal?: AbortSignal) => Promise<Model>,
) {
  return async (isWebNN: boolean, signal?: AbortSignal): Promise<Model> => {
    const ort = isOnnx(file) && (await importPeer(isWebNN));
    if (!ort) return onNumpy(signal);

    const files = new Files(options);
    const content = await files.read(file);
    const externalData: { path: string; data: Uint8Array }[] = [];
    const ortOptions = {
      executionProviders: isWebNN ? options.executionProviders!.slice(0, 1) : ["wasm"],
      freeDimensionOverrides: options.freeDimensionOverrides,
      externalData,
    };
    let model: Model | undefined;
    while (!model) {
      try {
        model = await openOnOrt(ort, content, isWebNN ? "webnn" : "wasm", ortOptions);
      } catch (error) {
        // onnxruntime-web looks for no external data, but it names the first file that it lacks.
        const { message } = error as Error;
        const path = MISSING_FILE.exec(message)?.[1];
        const isNew = path && !externalData.some((x) => x.path === path);
        const place = isNew && locate(path, file, options);
        if (!place && isWebNN) throw error;
        if (!place) {
          warn(`tries NumPy, since ${message}`);
          return onNumpy(signal);
        }
        externalData.push({ path: path!, data: await files.read(place) });
      }
    }
    await files.store();
    return Object.assign(generatingOn(onNumpy, model), { isOfflineCopy: files.isOffline });
  };
}

/** Lets a model borrow the steps of `generate` from its twin on NumPy, once they are asked for. */
function generatingOn(onNumpy: () => Promise<Model>, model: Model): Model {
  let twin: Model | undefined;
  model.decoder = async () => {
    twin ??= await onNumpy();
    const { python, plans, step } = twin;
    Object.assign(model, { python, plans: plans.bind(twin), step: step.bind(twin) });
    return twin.decoder();
  };
  return model;
}
