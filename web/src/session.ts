import { onPage, toWorker } from "./channel.js";
import { InputError, PywebError } from "./errors.js";
import { type GenerateOptions, generateTokens } from "./generate.js";
import { Held } from "./held.js";
import { pack, type Packed, type Tensor, type TensorType, unpack } from "./tensor.js";

/** A URL, "hf:owner/repository/file", or the file itself. */
type ModelFile = string | URL | Blob | ArrayBuffer | Uint8Array;

type Location = "cpu" | "gpu-buffer";

export interface SessionOptions {
  /** ["webgpu"] fails without an adapter; "wasm" or "cpu" is NumPy. The default tries both. */
  executionProviders?: readonly (string | { name: string })[];
  /** The app's own GPUDevice. It cannot be sent to a worker, so Python then runs on the page. */
  device?: object;
  /** Files that the model names. Without an entry, one is looked for beside the model's URL. */
  externalData?: readonly (string | { path: string; data: ModelFile })[];
  onProgress?: (url: string, loaded: number, total: number | undefined) => void;
  /**
   * Where outputs stay: one place for all, or a place for each name.
   * An output on the GPU can be fed to any session of the same device.
   */
  preferredOutputLocation?: Location | Readonly<Record<string, Location>>;
  /** The URL of a file that `pyweb tune` wrote. */
  tuning?: string | URL;
  /** Computes a float16 model in float32, so that it cannot overflow. */
  float32Activations?: boolean;
  /** Lets products of float16 be multiplied and summed in it, 32 terms at a time. */
  fastFloat16?: boolean;
  /** @internal */
  variants?: string;
}

export interface ValueMetadata {
  name: string;
  isTensor: true;
  type: TensorType;
  /** A dynamic axis is its name, or "" if it has none. */
  shape: readonly (number | string)[];
}

/** An input or output as Python describes it. */
interface NodeArg {
  name: string;
  type: string;
  shape: (number | string | undefined)[];
}

/** @internal */
export interface Adapter {
  name: string;
  isSoftware: boolean;
}

/** @internal */
export interface Inspection {
  modelNodes: number;
  hostNodes: [type: string, name: string, reason: string][];
  kernels: {
    name: string;
    reason: string;
    nodes: [type: string, name: string][];
    wgsl: string;
    milliseconds?: number;
  }[];
}

function toUrlOrBlob(file: ModelFile): string | Blob {
  if (typeof file === "string" || file instanceof URL) return new URL(file, location.href).href;
  if (file instanceof Blob) return file;
  if (file instanceof ArrayBuffer || ArrayBuffer.isView(file)) return new Blob([file as BlobPart]);
  throw new InputError("a model is a URL, a Blob, an ArrayBuffer or a Uint8Array.");
}

/** Returns the `device` argument in Python that a list of providers stands for. */
function deviceFor(providers: SessionOptions["executionProviders"]): string {
  const names = (providers ?? []).map((entry) => (typeof entry === "string" ? entry : entry.name));
  const onCpu = names.map((name) => name === "wasm" || name === "cpu");
  if (onCpu[0]) return "cpu";
  return names.length === 0 || onCpu.includes(true) ? "auto" : "webgpu";
}

function toMetadata({ name, type, shape }: NodeArg): ValueMetadata {
  const element = type.slice("tensor(".length, -1);
  const renamed = { float: "float32", double: "float64" }[element] ?? element;
  return { name, isTensor: true, type: renamed as TensorType, shape: shape.map((x) => x ?? "") };
}

/** Checks `preferredOutputLocation`, and returns the names of the outputs that stay on the GPU. */
function keptOnGpu(wanted: SessionOptions["preferredOutputLocation"], outputs: string[]): string[] {
  const entries =
    typeof wanted === "string"
      ? outputs.map((name) => [name, wanted])
      : Object.entries(wanted ?? {});
  for (const [name, place] of entries) {
    if (!outputs.includes(name!)) throw new InputError(`the model has no output "${name}".`);
    if (place !== "cpu" && place !== "gpu-buffer") {
      throw new InputError(`an output's location is "cpu" or "gpu-buffer", not "${place}".`);
    }
  }
  return entries.filter(([, place]) => place !== "cpu").map(([name]) => name!);
}

export class InferenceSession {
  readonly #held: Held;
  readonly #keptOnGpu: string[];

  private constructor(
    held: Held,
    outputLocation: SessionOptions["preferredOutputLocation"],
    readonly inputMetadata: readonly ValueMetadata[],
    readonly outputMetadata: readonly ValueMetadata[],
    /** @internal */
    readonly adapter?: Adapter,
  ) {
    this.#held = held;
    this.#keptOnGpu = keptOnGpu(outputLocation, this.outputNames);
  }

  /** Opens a model. The first call also starts Python. */
  static async create(model: ModelFile, options: SessionOptions = {}): Promise<InferenceSession> {
    const externalData = (options.externalData ?? []).map((entry) => {
      const { path, data } = typeof entry === "string" ? { path: entry, data: entry } : entry;
      return { path: path.replace(/^\.\//, ""), data: toUrlOrBlob(data) };
    });
    const device = deviceFor(options.executionProviders);
    const entries = Object.entries({
      "pyweb.variants": options.variants,
      "pyweb.tuning_file": options.tuning && toUrlOrBlob(options.tuning),
      "pyweb.float32_activations": options.float32Activations && "1",
      "pyweb.fast_float16": options.fastFloat16 && "1",
    }).filter(([, value]) => value);
    const request = { model: toUrlOrBlob(model), externalData, device, entries };
    const channel = options.device ? onPage : toWorker;
    const { id, inputs, outputs, adapter } = await channel.call<{
      id: number;
      inputs: NodeArg[];
      outputs: NodeArg[];
      adapter?: Adapter;
    }>({ method: "create", request }, options.onProgress, options.device);
    return new InferenceSession(
      new Held(channel, id),
      options.preferredOutputLocation,
      inputs.map(toMetadata),
      outputs.map(toMetadata),
      adapter,
    );
  }

  get inputNames(): string[] {
    return this.inputMetadata.map(({ name }) => name);
  }

  get outputNames(): string[] {
    return this.outputMetadata.map(({ name }) => name);
  }

  /** Returns the outputs that `fetches` names, or all. Runs that overlap are queued. */
  async run(
    feeds: Readonly<Record<string, Tensor>>,
    fetches?: readonly string[] | Readonly<Record<string, unknown>>,
  ): Promise<Record<string, Tensor>> {
    // As in onnxruntime-web, an object that names no output is taken for options.
    const named: string[] = Array.isArray(fetches)
      ? fetches
      : Object.keys(fetches ?? {}).filter((name) => this.outputNames.includes(name));
    const outputs = [...new Set(named.length ? named : this.outputNames)];
    const results = await this.#call<Packed[]>("run", feeds, outputs);
    const { channel } = this.#held;
    return Object.fromEntries(outputs.map((name, i) => [name, unpack(results[i]!, channel)]));
  }

  /** Yields the ids of the tokens with which a language model continues a prompt of ids. */
  generate(
    prompt: Iterable<number | bigint>,
    options: GenerateOptions = {},
  ): AsyncGenerator<number, void> {
    return generateTokens(this.#heldUnlessReleased(), prompt, options);
  }

  /** @internal */
  inspect(feeds: Readonly<Record<string, Tensor>>): Promise<Inspection> {
    return this.#call("inspect", feeds);
  }

  /** Frees the GPU memory, once the runs that are queued have finished. */
  release(): Promise<void> {
    return this.#held.release();
  }

  #heldUnlessReleased(): Held {
    if (this.#held.isReleased) throw new PywebError("the session is released.");
    return this.#held;
  }

  async #call<T>(method: "run" | "inspect", tensors: Record<string, Tensor>, outputs?: string[]) {
    const held = this.#heldUnlessReleased();
    const feeds = Object.entries(tensors).map(([name, x]) => [name, pack(name, x, held.channel)]);
    return held.call<T>(method, { feeds, outputs, kept: this.#keptOnGpu });
  }
}
