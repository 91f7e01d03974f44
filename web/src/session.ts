import { type Channel, onPage, toWorker } from "./channel.js";
import { InputError, PywebError } from "./errors.js";
import { pack, type Packed, type Tensor, type TensorType, unpack } from "./tensor.js";

/** A URL, "hf:owner/repository/file", or the file itself. */
type ModelFile = string | URL | Blob | ArrayBuffer | Uint8Array;

export interface SessionOptions {
  /** ["webgpu"] fails without an adapter; "wasm" or "cpu" is NumPy. The default tries both. */
  executionProviders?: readonly (string | { name: string })[];
  /** The app's own GPUDevice. It cannot be sent to a worker, so Python then runs on the page. */
  device?: object;
  /** Files that the model names. Without an entry, one is looked for beside the model's URL. */
  externalData?: readonly (string | { path: string; data: ModelFile })[];
  onProgress?: (url: string, loaded: number, total: number | undefined) => void;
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

interface Declared {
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

let sessions = 0;

function located(file: ModelFile): string | Blob {
  if (typeof file === "string" || file instanceof URL) return new URL(file, location.href).href;
  if (file instanceof Blob) return file;
  if (file instanceof ArrayBuffer || ArrayBuffer.isView(file)) return new Blob([file as BlobPart]);
  throw new InputError("a model is a URL, a Blob, an ArrayBuffer or a Uint8Array.");
}

function deviceFor(providers: SessionOptions["executionProviders"]): string {
  const names = (providers ?? []).map((entry) => (typeof entry === "string" ? entry : entry.name));
  const onCpu = names.map((name) => name === "wasm" || name === "cpu");
  return onCpu[0] ? "cpu" : onCpu.includes(true) || !names.length ? "auto" : "webgpu";
}

function metadata({ name, type, shape }: Declared): ValueMetadata {
  const element = type.slice("tensor(".length, -1);
  const renamed = { float: "float32", double: "float64" }[element] ?? element;
  return { name, isTensor: true, type: renamed as TensorType, shape: shape.map((x) => x ?? "") };
}

export class InferenceSession {
  #released = false;

  private constructor(
    private readonly channel: Channel,
    private readonly id: number,
    readonly inputMetadata: readonly ValueMetadata[],
    readonly outputMetadata: readonly ValueMetadata[],
    /** @internal */
    readonly adapter?: Adapter,
  ) {}

  static async create(model: ModelFile, options: SessionOptions = {}): Promise<InferenceSession> {
    const externalData = (options.externalData ?? []).map((entry) => {
      const { path, data } = typeof entry === "string" ? { path: entry, data: entry } : entry;
      return { path: path.replace(/^\.\//, ""), data: located(data) };
    });
    const device = deviceFor(options.executionProviders);
    const request = {
      model: located(model),
      externalData,
      device,
      variants: options.variants ?? "",
    };
    const [channel, session] = [options.device ? onPage : toWorker, ++sessions];
    const { inputs, outputs, adapter } = await channel.call<{
      inputs: Declared[];
      outputs: Declared[];
      adapter?: Adapter;
    }>({ method: "create", session, request }, options.onProgress, options.device);
    return new InferenceSession(
      channel,
      session,
      inputs.map(metadata),
      outputs.map(metadata),
      adapter,
    );
  }

  get inputNames(): string[] {
    return this.inputMetadata.map(({ name }) => name);
  }

  get outputNames(): string[] {
    return this.outputMetadata.map(({ name }) => name);
  }

  /** Runs that overlap are queued. `fetches` names the outputs wanted; the default is all. */
  async run(
    feeds: Readonly<Record<string, Tensor>>,
    fetches?: readonly string[] | Readonly<Record<string, unknown>>,
  ): Promise<Record<string, Tensor>> {
    // As in onnxruntime-web, an object that names no output is taken for options.
    const named: string[] = Array.isArray(fetches)
      ? fetches
      : Object.keys(fetches ?? {}).filter((name) => this.outputNames.includes(name));
    const outputs = named.length ? named : this.outputNames;
    const results = await this.#call<Packed[]>("run", feeds, outputs);
    return Object.fromEntries(outputs.map((name, index) => [name, unpack(results[index]!)]));
  }

  /** @internal */
  inspect(feeds: Readonly<Record<string, Tensor>>): Promise<Inspection> {
    return this.#call("inspect", feeds);
  }

  /** Frees the GPU memory, once the runs that are queued have finished. */
  async release(): Promise<void> {
    if (this.#released) return;
    this.#released = true;
    await this.channel.call({ method: "release", session: this.id, request: {} });
  }

  async #call<T>(method: "run" | "inspect", given: Record<string, Tensor>, outputs?: string[]) {
    if (this.#released) throw new PywebError("the session is released.");
    const feeds = Object.entries(given).map(([name, tensor]) => [name, pack(name, tensor)]);
    return this.channel.call<T>({ method, session: this.id, request: { feeds, outputs } });
  }
}
