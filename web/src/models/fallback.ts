// Runs an ONNX model on onnxruntime-web, where pyweb has no GPU to run it on.
// An export's script loads this on demand, as pyweb.fallback.js.

import { InputError, ModelError, UnsupportedError } from "../errors.js";
import { bytesOf, decodeStrings, encodeStrings, type NdArray } from "../executor/values.js";
import { ARRAYS, type Numeric } from "../tensor.js";
import type { ExportFiles } from "./files.js";
import type { Fallback, Model, ValueInfo } from "./model.js";
import type { FallbackFiles } from "./wire.js";

interface OrtTensor {
  type: string;
  dims: readonly number[];
  data: ArrayBufferView | string[];
}

interface OrtValueInfo {
  name: string;
  isTensor: boolean;
  type?: string;
  shape?: (number | string)[];
}

/** What pyweb uses of onnxruntime-web. */
export interface Ort {
  env: { wasm: { wasmBinary?: Uint8Array; numThreads?: number } };
  Tensor: new (type: string, data: OrtTensor["data"], dims: readonly number[]) => OrtTensor;
  InferenceSession: {
    create(
      model: Uint8Array,
      options: object,
    ): Promise<{
      inputMetadata: OrtValueInfo[];
      outputMetadata: OrtValueInfo[];
      run(feeds: object, outputs: string[]): Promise<Record<string, OrtTensor>>;
      release(): Promise<void>;
    }>;
  };
}

// onnxruntime-web fails if a session is used while another one is.
let lastUse: Promise<unknown> = Promise.resolve();

function inTurn<T>(use: () => Promise<T>): Promise<T> {
  const result = lastUse.then(use);
  lastUse = result.catch(() => {});
  return result;
}

const reasonOf = (error: unknown) => (error instanceof Error ? error.message : `${error}`);

function toOrt(ort: Ort, { type, shape, bytes }: NdArray): OrtTensor {
  if (type === "string") return new ort.Tensor(type, decodeStrings(bytes!), shape);
  return new ort.Tensor(type, new ARRAYS[type as Numeric](bytes!.buffer as ArrayBuffer), shape);
}

function fromOrt({ type, dims, data }: OrtTensor): NdArray {
  return { type, shape: dims, bytes: Array.isArray(data) ? encodeStrings(data) : bytesOf(data) };
}

/** onnxruntime-web gives the same shape for a scalar and for an unknown rank, so both are null. */
function toValueInfo({ name, isTensor, type, shape }: OrtValueInfo): ValueInfo {
  if (!isTensor) throw new UnsupportedError(`'${name}' is no tensor.`);
  const axes = shape?.length ? shape.map((axis) => (axis === "" ? null : axis)) : null;
  return { name, type: type!, shape: axes, containers: [] };
}

/** Opens a model. `options` are onnxruntime-web's own, and `provider` is the first of them. */
export async function openOnOrt(
  ort: Ort,
  file: Uint8Array,
  provider: Fallback["provider"],
  options: object,
): Promise<Model> {
  const session = await inTurn(() => ort.InferenceSession.create(file, options)).catch((error) => {
    throw new ModelError(`onnxruntime-web cannot open the model: ${reasonOf(error)}`);
  });
  const fallback: Fallback = {
    provider,
    async run(values, outputs) {
      const feeds = [...values].map(([name, x]) => [name, toOrt(ort, x as NdArray)]);
      try {
        const results = await inTurn(() => session.run(Object.fromEntries(feeds), outputs));
        return outputs.map((name) => fromOrt(results[name]!));
      } catch (error) {
        throw new InputError(`the model cannot run on these inputs: ${reasonOf(error)}`);
      }
    },
    release: () => inTurn(() => session.release()).catch(() => {}), // it may be released already
  };
  const noGenerate = () => Promise.reject(new UnsupportedError("generate needs WebGPU."));
  try {
    return {
      inputs: session.inputMetadata.map(toValueInfo),
      outputs: session.outputMetadata.map(toValueInfo),
      fallback,
      entry: async (_, outputs) => ({ name: "", outputs }),
      decoder: noGenerate,
      step: noGenerate,
      plans: () => [],
      load: async () => {},
    };
  } catch (error) {
    await fallback.release();
    throw error;
  }
}

const imported = new Map<string, Ort>(); // by hash, since each starts a WebAssembly module

/** Imports a script by its URL, or else from the content that has been read already. */
async function importScript(url: string, content: BlobPart): Promise<Ort> {
  const load = (from: string) => import(/* @vite-ignore */ /* webpackIgnore: true */ from);
  const copy = URL.createObjectURL(new Blob([content], { type: "text/javascript" }));
  try {
    // The URL suits a strict policy. The copy serves offline, and on hosts that are not for pages.
    return await load(url).catch(() => load(copy));
  } catch (cause) {
    const allow = "The page's content security policy must allow it, or blob:, as a script-src.";
    throw new ModelError(`${url} cannot be imported. ${allow}`, { cause });
  } finally {
    URL.revokeObjectURL(copy);
  }
}

/** Opens the ONNX model that `pyweb export --fallback` has shipped, on the build beside it. */
export async function openShipped(
  files: ExportFiles,
  { script, wasm, model, externalData }: FallbackFiles,
  report: (loaded: number, total: number) => void,
  signal?: AbortSignal,
): Promise<Model> {
  const entries = [script, wasm, model, ...externalData];
  const total = entries.reduce((sum, { size }) => sum + size, 0);
  let loaded = 0;
  const [source, binary, file, ...weights] = await Promise.all(
    entries.map((x) => files.read(x, signal, (size) => report((loaded += size), total))),
  );
  const ort = imported.get(script.sha256) ?? (await importScript(files.urlOf(script), source!));
  imported.set(script.sha256, ort);
  Object.assign(ort.env.wasm, { wasmBinary: binary, numThreads: 1 });
  return openOnOrt(ort, file!, "wasm", {
    externalData: externalData.map(({ path }, index) => ({ path, data: weights[index] })),
  });
}
