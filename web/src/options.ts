import { InputError } from "./errors.js";
import { absolute } from "./models/files.js";

/** A URL, "hf:owner/repository/file", or the file itself. */
export type ModelFile = string | URL | Blob | ArrayBuffer | Uint8Array;

export type DataLocation = "cpu" | "cpu-pinned" | "gpu-buffer";

export type Provider = string | { name: string; device?: object; [other: string]: unknown };

/** An export has no use for those that are marked "ONNX", as it has been compiled already. */
export interface SessionOptions {
  /** ["webgpu"] fails without an adapter; "wasm" or "cpu" is the CPU. The default tries both. */
  executionProviders?: readonly Provider[];
  /** The app's own GPUDevice. */
  device?: object;
  onProgress?: (url: string, loaded: number, total: number | undefined) => void;
  /** Cancels `create`. */
  signal?: AbortSignal;
  /** Whether the browser's cache keeps the model and its plans. The default is true. */
  cache?: boolean;
  /**
   * Where outputs stay: one place for all, or a place for each name.
   * An output on the GPU can be fed to any session of the same device.
   */
  preferredOutputLocation?: DataLocation | Readonly<Record<string, DataLocation>>;
  /** Files that the model names. Without an entry, one is looked for beside its URL. */
  externalData?: readonly (string | { path: string; data: ModelFile })[];
  /** ONNX: the URL of a file that `pyweb tune` wrote. */
  tuning?: string | URL;
  /** ONNX: `false` stores a float16 model's activations in float16, where they may overflow. */
  float32Activations?: boolean;
  /** ONNX: lets products of float16 be multiplied and summed in it, 32 terms at a time. */
  fastFloat16?: boolean;
  /** Safetensors and GGUF: rounds float matrices to this many bits while they load. */
  quantize?: 4 | 8;
  /** ONNX: sizes for dynamic axes, by their names. */
  freeDimensionOverrides?: Readonly<Record<string, number>>;
  /** ONNX: "disabled" leaves the nodes as the model spells them. */
  graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
  /** Starts profiling at once. */
  enableProfiling?: boolean;
  /** The rest has no effect. */
  enableCpuMemArena?: boolean;
  enableGraphCapture?: boolean;
  enableMemPattern?: boolean;
  executionMode?: "sequential" | "parallel";
  extra?: Record<string, unknown>;
  interOpNumThreads?: number;
  intraOpNumThreads?: number;
  logId?: string;
  logSeverityLevel?: number;
  logVerbosityLevel?: number;
  optimizedModelFilePath?: string;
  profileFilePrefix?: string;
  /** @internal */
  variants?: string;
}

export interface RunOptions {
  /** Ends the run with the signal's reason, before its next plan or loop iteration. */
  signal?: AbortSignal;
  /** Does the same with a `PywebError`, as soon as it is true. */
  terminate?: boolean;
  /** @internal Leaves all outputs on the GPU. */
  keepsOnGpu?: boolean;
  /** The rest has no effect. */
  extra?: Record<string, unknown>;
  logSeverityLevel?: number;
  logVerbosityLevel?: number;
  tag?: string;
}

/** @internal */
export const NO_ADAPTER =
  "no WebGPU adapter was found. Use a browser with WebGPU, on https or localhost. " +
  "Chromium on Linux may need --enable-unsafe-webgpu, and Node a `device`.";

/** @internal Returns a file as an absolute URL, or as a Blob. */
export function toUrlOrBlob(file: ModelFile): string | Blob {
  if (typeof file === "string" || file instanceof URL) return absolute(file);
  if (file instanceof Blob) return file;
  if (ArrayBuffer.isView(file) || `${file}`.endsWith("ArrayBuffer]")) {
    const bytes = ArrayBuffer.isView(file) ? file : new Uint8Array(file);
    // A Blob takes no shared memory.
    return new Blob([(bytes.buffer instanceof ArrayBuffer ? bytes : bytes.slice()) as BlobPart]);
  }
  throw new InputError("a model is a URL, a Blob, an ArrayBuffer or a Uint8Array.");
}
