import { Device } from "./executor/device.js";

/** Each file of the runtime folder by its name: its content, or its URL. */
export type RuntimeFiles = Record<string, Blob | ArrayBuffer | Uint8Array | string>;

/** One dispatch of a profiled run. Times are in nanoseconds, from the first that was profiled. */
export interface KernelTime {
  version: 1;
  kernelId: number;
  /** The types of the model's nodes that it fuses, and the name of the last. An export has none. */
  kernelType: string;
  kernelName: string;
  programName: string;
  startTime: number;
  endTime: number;
  /** These are always empty. */
  inputsMetadata: readonly { dims: readonly number[]; dataType: string }[];
  outputsMetadata: readonly { dims: readonly number[]; dataType: string }[];
}

export interface WebGpuFlags {
  /** These three choose the adapter, if they are set before the first session is created. */
  powerPreference?: "low-power" | "high-performance";
  forceFallbackAdapter?: boolean;
  adapter?: object;
  /** The GPUDevice of all sessions that are given none. */
  get device(): Promise<any>;
  set device(own: object);
  /** With the mode "default", every dispatch is timed, and passed to `ondata` or logged. */
  profiling: { mode?: "off" | "default"; ondata?: (time: KernelTime) => void };
  profilingMode?: "off" | "default";
  /** Has no effect. */
  validateInputContent?: boolean;
}

export interface Env {
  /** The URL of this package's `runtime` folder, or its files. With a bundler, leave it out. */
  runtime?: string | URL | RuntimeFiles;
  /** Whether float16 data is a Float16Array. By default it is a Uint16Array of bits. */
  float16Array?: boolean;
  /** Whether a session that asks for "wasm" or "cpu" gets WebGPU all the same, if there is any. */
  preferWebGpu?: boolean;
  /** "error" and "fatal" silence warnings. */
  logLevel?: "verbose" | "info" | "warning" | "error" | "fatal";
  readonly webgpu: WebGpuFlags;
  /** `common` is the version of onnxruntime-common whose names these are. */
  readonly versions: { readonly common: string; readonly web?: string };
  /** The rest has no effect. */
  readonly wasm: Record<string, any>;
  readonly webgl: Record<string, any>;
  debug?: boolean;
  trace?: boolean;
}

/** @internal The device that the app has given for all sessions. */
export let appsDevice: object | undefined;

export const env: Env = {
  logLevel: "warning",
  webgpu: {
    profiling: {},
    get device(): Promise<any> {
      if (appsDevice) return Promise.resolve(appsDevice);
      return Device.shared(this).then((shared) => shared?.gpu.device);
    },
    set device(own: object) {
      appsDevice = own;
    },
  },
  versions: { common: "1.30.0" },
  wasm: {},
  webgl: {},
};

/** @internal */
export function warn(message: string): void {
  if (env.logLevel !== "error" && env.logLevel !== "fatal") console.warn(`pyweb ${message}`);
}
