// An ONNX model, which Python compiles as runs ask for plans.
//
// Python's results are stored, so a later visit starts Python only for new shapes. Python can go on
// only from plans that it has traced itself. So when it starts, the stored plans are set aside, and
// the run starts over.

import { toUrlOrBlob, type SessionOptions } from "../options.js";
import { ModelError } from "../errors.js";
import type { Device } from "../executor/device.js";
import type { Plan } from "../executor/schema.js";
import type { Value } from "../executor/values.js";
import { type Channel, Handle, onPage, toWorker } from "./channel.js";
import {
  type Decoder,
  type Model,
  type Python,
  type Sink,
  StartOver,
  type Step,
  type StepKind,
} from "./model.js";
import { type Interface, PlanStore } from "./store.js";

const BYTES_A_FLUSH = 2 ** 23;
const CHANGED = "the model has changed on its server. Create a new session.";

/** What `pyweb.api.bridge` opens a model from. */
export interface Request {
  model: string | Blob;
  externalData: { path: string; data: string | Blob }[];
  entries: [string, string][];
  freeDimensions: [string, number][];
  rewrites: boolean;
  usesCache: boolean;
  target?: { adapter: string; isSoftware: boolean; maxBinding: number; features: string[] };
}

function requestFor(model: string | Blob, options: SessionOptions, device?: Device): Request {
  const externalData = (options.externalData ?? []).map((entry) => {
    const { path, data } = typeof entry === "string" ? { path: entry, data: entry } : entry;
    return { path: path.replace(/^\.\//, ""), data: toUrlOrBlob(data) };
  });
  const { float32Activations } = options;
  const entries = Object.entries({
    "pyweb.variants": options.variants,
    "pyweb.tuning_file": options.tuning && (toUrlOrBlob(options.tuning) as string),
    "pyweb.float32_activations": float32Activations === undefined ? "" : `${+float32Activations}`,
    "pyweb.fast_float16": options.fastFloat16 && "1",
    "pyweb.quantize": options.quantize?.toString(),
  }).filter((entry): entry is [string, string] => Boolean(entry[1]));
  const { name: adapter, isSoftware, maxBinding, features } = device?.gpu ?? {};
  return {
    model,
    externalData,
    entries,
    freeDimensions: Object.entries(options.freeDimensionOverrides ?? {}),
    rewrites: options.graphOptimizationLevel !== "disabled",
    usesCache: options.cache !== false,
    target: device && ({ adapter, isSoftware, maxBinding, features } as Request["target"]),
  };
}

/** Returns a function that opens the model for a device. */
export function compiledModel(file: string | Blob, options: SessionOptions) {
  let first: string | undefined; // what was opened before a device was lost
  return async (device?: Device, signal?: AbortSignal): Promise<Model> => {
    const request = requestFor(file, options, device);
    const store = await PlanStore.open(request, request.usesCache && Boolean(device));
    const model = new CompiledModel(request, store, options.device ? onPage : toWorker, options);
    if (!store.content.interface) await abortable(model.start(), signal, () => model.release());
    const opened = JSON.stringify(store.content.interface);
    if (opened !== (first ??= opened)) {
      await model.release();
      throw new ModelError(CHANGED);
    }
    return Object.assign(model, store.content.interface!);
  };
}

/** Waits for work that cannot be stopped, or rejects at once and cleans up when that has ended. */
function abortable(work: Promise<void>, signal: AbortSignal | undefined, cleanUp: () => unknown) {
  return new Promise<void>((resolve, reject) => {
    const abort = () => {
      reject(signal!.reason);
      work.then(cleanUp, () => {});
    };
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

class CompiledModel implements Python {
  readonly python = this;
  isOfflineCopy: boolean;
  #handle?: Handle;
  #hasChanged = false;
  #plans = new Map<string, Plan[]>();
  #entries = new Map<string, string>();
  #decoder?: Decoder;

  constructor(
    private readonly request: Request,
    private readonly store: PlanStore,
    private readonly channel: Channel,
    private readonly options: SessionOptions,
  ) {
    const { plans, entries, decoder } = store.content;
    for (const text of plans) this.#add(text);
    [this.#entries, this.#decoder] = [new Map(entries), decoder];
    this.isOfflineCopy = store.isOffline;
  }

  async start(): Promise<void> {
    const handle = new Handle(this.channel);
    const { isOffline, ...opened }: Interface & { isOffline: boolean } = JSON.parse(
      await handle.call("open", this.request, this.options.onProgress),
    );
    this.isOfflineCopy = isOffline;
    [this.#handle, this.#decoder] = [handle, undefined];
    this.#plans.clear();
    this.#entries.clear();
    const earlier = this.store.content.interface;
    await this.store.describe(opened);
    if (earlier && JSON.stringify(earlier) !== JSON.stringify(opened)) {
      await this.release();
      this.#hasChanged = true;
    }
  }

  async ask<T>(method: string, request: object): Promise<T> {
    if (this.#handle?.isAlive) return this.#handle.call(method, request);
    if (!this.#hasChanged) await this.start();
    // The weights on the GPU are those of the earlier file.
    if (this.#hasChanged) throw new ModelError(CHANGED);
    throw new StartOver();
  }

  plans(name: string): readonly Plan[] {
    return this.#plans.get(name) ?? [];
  }

  async entry(feeds: Map<string, Value>, outputs: string[]) {
    return { name: await this.#remembered("entry", { fed: [...feeds.keys()], outputs }), outputs };
  }

  async step(kind: StepKind): Promise<Step> {
    return { ...kind, name: await this.#remembered("step", { kind: JSON.stringify(kind) }) };
  }

  async decoder(): Promise<Decoder> {
    if (!this.#decoder) {
      const decoder: Decoder = JSON.parse(await this.ask("decoder", {}));
      this.store.add({ decoder: (this.#decoder = decoder) });
    }
    return this.#decoder;
  }

  async compile(name: string, values: Map<string, Value>): Promise<Plan> {
    // Names cross as JSON, which keeps the lone surrogates of pyweb's own.
    const examples = [...values.values()].map(withoutBuffers);
    const request = { names: JSON.stringify([name, ...values.keys()]), examples };
    const text = await this.ask<string>("plan", request);
    const plan = this.#add(text);
    const needsPython = plan.exit.kind === "call" || plan.stages.some((x) => x.kind === "host");
    if (!needsPython) this.store.add({ plans: [text] });
    return plan;
  }

  compute(stage: number, inputs: Value[]): Promise<Value[]> {
    return this.ask("compute", { stage, inputs });
  }

  call(work: string, values: Value[]): Promise<Value[]> {
    return this.ask("call", { work, values });
  }

  async load(weights: Map<string, number>, signal: AbortSignal | undefined, sink: Sink) {
    let [parts, bytes]: [Parameters<Sink>[0], number] = [[], 0];
    for (const [name, size] of weights) {
      signal?.throwIfAborted();
      let pieces = await this.store.weight(name, size);
      if (!pieces)
        this.store.addWeight(name, (pieces = await this.ask<Uint8Array[]>("weight", { name })));
      let offset = 0;
      for (const piece of pieces) {
        parts.push([name, offset, piece]);
        offset += piece.length;
        if ((bytes += piece.length) >= BYTES_A_FLUSH) {
          await sink(parts.splice(0));
          bytes = 0;
        }
      }
    }
    await sink(parts);
  }

  async release(): Promise<void> {
    await Promise.all([this.#handle?.release(), this.store.written]);
  }

  /** Returns the names that Python has once given for a request. */
  async #remembered(method: string, request: object): Promise<any> {
    const key = JSON.stringify(request);
    if (!this.#entries.has(key)) {
      this.#entries.set(key, await this.ask(method, request));
      this.store.add({ entries: [[key, this.#entries.get(key)!]] });
    }
    return JSON.parse(this.#entries.get(key)!);
  }

  #add(text: string): Plan {
    const plan: Plan = JSON.parse(text);
    this.#plans.set(plan.name, [plan, ...this.plans(plan.name)]);
    return plan;
  }
}

/** Returns a value as Python can take it. Of an array on the GPU, it needs only type and shape. */
function withoutBuffers(value: Value): Value {
  if (Array.isArray(value)) return value.map(withoutBuffers);
  return value && { type: value.type, shape: value.shape, bytes: value.bytes };
}
