// The session of the full package. It runs ONNX models, and exports too.

import { warn } from "./env.js";
import { ModelError, UnsupportedError } from "./errors.js";
import { CompiledStepper } from "./generation/compiled-stepper.js";
import { compiledModel } from "./models/compiled.js";
import { exportedModel } from "./models/exported.js";
import { refuseParsedManifest } from "./models/files.js";
import { usesWebNN, withoutGpu } from "./models/peer.js";
import type * as options from "./options.js";
import { type ModelFile, type SessionOptions, toUrlOrBlob } from "./options.js";
import type * as own from "./session.js";
import { type Inputs, type Outputs, Session, startExecutor } from "./session.js";
import type { Tensor } from "./tensor.js";

/** @internal A made-up input: one tensor, or a sequence of `items`, that is filled with `value`. */
export interface Filling {
  name: string;
  shape: number[];
  value: number;
  items?: number;
}

/** @internal */
export interface Kernel {
  name: string;
  reason: string;
  nodes: [type: string, name: string][];
  wgsl: string;
}

/** @internal */
export interface Inspection {
  modelNodes: number;
  hostNodes: [type: string, name: string, reason: string][];
  kernels: Kernel[];
  times?: { kernel: Kernel; milliseconds: number }[];
}

/** The names under which onnxruntime-web has these types. */
export declare namespace InferenceSession {
  type SessionOptions = options.SessionOptions;
  type RunOptions = options.RunOptions;
  type ExecutionProviderConfig = options.Provider;
  type FeedsType = Readonly<Record<string, Tensor>>;
  type FetchesType = own.Fetches;
  type OnnxValueMapType = FeedsType;
  type NullableOnnxValueMapType = Readonly<Record<string, Tensor | null>>;
  type ReturnType = FeedsType;
  type ValueMetadata = own.ValueMetadata;
  type TensorValueMetadata = own.ValueMetadata;
}

export class InferenceSession<I = Inputs, O = Outputs> extends Session<I, O> {
  /** Opens an ONNX or GGUF file, the `config.json` of safetensors, or an export's `model.json`. */
  static create(
    model: ModelFile | ArrayBufferLike,
    options?: SessionOptions,
  ): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number | SessionOptions,
    options?: SessionOptions,
  ): Promise<InferenceSession>;
  static async create(model: ModelFile | ArrayBufferLike, ...rest: unknown[]) {
    refuseParsedManifest(model);
    const [offset, length] = rest.filter((argument) => typeof argument === "number");
    const options: SessionOptions = rest.find((argument) => typeof argument === "object") ?? {};
    const part =
      offset === undefined ? model : new Uint8Array(model as ArrayBuffer, offset, length);
    const file = toUrlOrBlob(part as ModelFile);
    const isExport =
      typeof file === "string" &&
      /(?<!\/config)\.json$|^application\/json[;,]/.test(new URL(file).pathname);
    if (!isExport && !globalThis.location) {
      throw new UnsupportedError(
        "outside a browser, pyweb runs only exports. Make one with `pyweb export MODEL -o DIR`, " +
          "and open DIR/model.json.",
      );
    }
    if (isExport) {
      const open = exportedModel(file, options);
      return new InferenceSession(await startExecutor(open, options, { isExport }), options);
    }
    const compiled = compiledModel(file, options);
    const withoutDevice = withoutGpu(file, options, (signal) => compiled(undefined, signal));
    const start = async (chosen: SessionOptions, isWebNN: boolean) => {
      const open: typeof compiled = (device, signal) =>
        device ? compiled(device, signal) : withoutDevice(isWebNN, signal);
      return new InferenceSession(await startExecutor(open, chosen, { isWebNN }), options);
    };
    if (!(await usesWebNN(file, options))) return start(options, false);
    return start(options, true).catch((error) => {
      const executionProviders = options.executionProviders!.slice(1);
      if (!executionProviders.length || !(error instanceof ModelError)) throw error;
      warn(`tries the next provider after WebNN, since ${error.message}`);
      return start({ ...options, executionProviders }, false);
    });
  }

  /** @internal */
  override get stepperClass() {
    return CompiledStepper;
  }

  /** @internal Compiles and times the model for these feeds. */
  inspect(feeds: Filling[]): Promise<Inspection> {
    return this.#askPython("inspect", feeds);
  }

  /** @internal Returns the model's export as a ZIP file, with these feeds as its sample. */
  async exportAsZip(feeds: Filling[]): Promise<Blob> {
    const pieces = await this.#askPython<BlobPart[]>("export", feeds);
    return new Blob(pieces, { type: "application/zip" });
  }

  async #askPython<T>(method: "inspect" | "export", feeds: Filling[]): Promise<T> {
    return this.executor.enqueue((_, { python }) => {
      if (!python)
        throw new UnsupportedError("an export only runs. For this, open the ONNX model.");
      return python.ask(method, { fillings: JSON.stringify(feeds) });
    });
  }
}
