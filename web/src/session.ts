// What sessions have in common, whether they run an export or an ONNX model.

import { appsDevice, env, type KernelTime, warn } from "./env.js";
import { DeviceError, InputError, PywebError, UnsupportedError } from "./errors.js";
import { Device } from "./executor/device.js";
import { Executor } from "./executor/executor.js";
import type { Replayer, Wish } from "./executor/replayer.js";
import { NoPlan, type Run } from "./executor/run.js";
import {
  arraysIn,
  byteLength,
  bytesOf,
  describe,
  type NdArray,
  type Value,
  type Values,
} from "./executor/values.js";
import { checkDevice, checkedFeeds, tensorType, toTensor, unknownName } from "./feeds.js";
import {
  type BatchGeneration,
  generateTokens,
  type Generation,
  inTurn,
} from "./generation/generate.js";
import type { GenerateOptions } from "./generation/options.js";
import type { Stepper } from "./generation/stepper.js";
import type { Model, ValueInfo } from "./models/model.js";
import { NO_ADAPTER, type RunOptions, type SessionOptions } from "./options.js";
import { ARRAYS, type Fed, letGo, type Numeric, Tensor, type TensorType } from "./tensor.js";

/** A sequence is an array of tensors, and an optional without a value is null. */
export type Inputs = Readonly<Record<string, Tensor | readonly Tensor[] | null>>;
export type Outputs = Record<string, Tensor>;

/** The outputs to compute. A tensor in place of null is filled, and returned. */
export type Fetches = readonly string[] | Readonly<Record<string, unknown>>;

export interface ValueMetadata {
  name: string;
  /** Is false for a sequence, whose `type` is then that of its items, and for a map. */
  isTensor: boolean;
  type: TensorType;
  /** A dynamic axis is its name, or "" if it has none. */
  shape: readonly (number | string)[];
}

/** What a session has done so far, and the GPU memory that it holds. */
export interface Stats {
  programsCompiled: number;
  dispatches: number;
  readbacks: number;
  gpuBytes: number;
}

function toMetadata({ name, type, shape, containers }: ValueInfo): ValueMetadata {
  const isTensor = containers.every((container) => container === "optional");
  const axes = isTensor ? (shape ?? []).map((axis) => axis ?? "") : [];
  return {
    name,
    isTensor,
    type: `${type ?? undefined}`.replace("_", "") as TensorType,
    shape: axes,
  };
}

/** Checks `preferredOutputLocation`, and returns the names of the outputs that stay on the GPU. */
function keptOnGpu(wanted: SessionOptions["preferredOutputLocation"], outputs: string[]): string[] {
  const entries =
    typeof wanted === "string"
      ? outputs.map((name) => [name, wanted])
      : Object.entries(wanted ?? {});
  for (const [name, location] of entries) {
    if (!outputs.includes(name!)) throw new InputError(`the model has no output "${name}".`);
    if (!["cpu", "cpu-pinned", "gpu-buffer"].includes(location!)) {
      throw new InputError(`an output's location is "cpu" or "gpu-buffer", not "${location}".`);
    }
  }
  return entries.filter(([, location]) => location === "gpu-buffer").map(([name]) => name!);
}

/** @internal Opens a model on the device that the options ask for, or with none. */
export async function startExecutor(
  open: (device?: Device, signal?: AbortSignal) => Promise<Model>,
  options: SessionOptions,
  { isExport = false, isWebNN = false },
): Promise<Executor> {
  options.signal?.throwIfAborted();
  const providers = (options.executionProviders ?? []).map((x) =>
    typeof x === "string" ? { name: x } : x,
  );
  const onCpu = providers.map(({ name }) => name === "wasm" || name === "cpu");
  const wantsCpu = isWebNN || (onCpu[0] && !env.preferWebGpu && !isExport);
  const given = options.device ?? providers.find(({ device }) => device)?.device;
  const own = given ?? (wantsCpu ? undefined : appsDevice);
  const device = own ? Device.wrap(own) : wantsCpu ? undefined : await Device.shared(env.webgpu);
  const lacksGpu = !device && !wantsCpu;
  if (lacksGpu && providers.length && !onCpu.includes(true)) throw new DeviceError(NO_ADAPTER);
  const executor = new Executor(open, !own);
  await executor.start(device, options.signal);
  if (lacksGpu && !executor.model.fallback) {
    warn(`runs this model on NumPy, which is slow: ${NO_ADAPTER}`);
  }
  try {
    keptOnGpu(
      options.preferredOutputLocation,
      executor.model.outputs.map(({ name }) => name),
    );
  } catch (error) {
    await executor.release();
    throw error;
  }
  return executor;
}

export class Session<I = Inputs, O = Outputs> {
  readonly inputMetadata: readonly ValueMetadata[];
  readonly outputMetadata: readonly ValueMetadata[];
  /** @internal */
  readonly executor: Executor;
  readonly #keptOnGpu: string[];

  /** @internal */
  constructor(executor: Executor, options: SessionOptions) {
    this.executor = executor;
    this.inputMetadata = executor.model.inputs.map(toMetadata);
    this.outputMetadata = executor.model.outputs.map(toMetadata);
    this.#keptOnGpu = keptOnGpu(options.preferredOutputLocation, this.outputNames);
    if (options.enableProfiling) this.startProfiling();
  }

  get inputNames(): string[] {
    return this.inputMetadata.map(({ name }) => name);
  }

  get outputNames(): string[] {
    return this.outputMetadata.map(({ name }) => name);
  }

  /** What runs the model: pyweb on WebGPU or NumPy, or onnxruntime-web on WebAssembly or WebNN. */
  get provider(): "webgpu" | "numpy" | "wasm" | "webnn" {
    const { model, replayer } = this.executor;
    return model.fallback?.provider ?? (replayer ? "webgpu" : "numpy");
  }

  /** The adapter that the session runs on, if its provider is "webgpu". */
  get adapter(): { name: string; isSoftware: boolean } | undefined {
    const gpu = this.executor.replayer?.device.gpu;
    return gpu && { name: gpu.name, isSoftware: gpu.isSoftware };
  }

  /** Whether this is the browser's stored copy of the model, because its server is unreachable. */
  get isOfflineCopy(): boolean {
    return Boolean(this.executor.model.isOfflineCopy);
  }

  get stats(): Stats {
    return { ...this.executor.counts, gpuBytes: this.executor.replayer?.memory.bytes ?? 0 };
  }

  /** Returns the outputs that `fetches` names, or all. Runs that overlap are queued. */
  run(feeds: I, options?: RunOptions): Promise<O>;
  run(feeds: I, fetches?: Fetches, options?: RunOptions): Promise<O>;
  async run(feeds: I, fetches?: Fetches | RunOptions, options?: RunOptions): Promise<O> {
    const { executor } = this;
    if (executor.isReleased) throw new PywebError("the session is released.");
    // As in onnxruntime-web, an object that names no output is taken for options.
    const named: [string, unknown][] = Array.isArray(fetches)
      ? fetches.map((name) => [name, null])
      : Object.entries(fetches ?? {}).filter(([name]) => this.outputNames.includes(name));
    if (!named.length && !Array.isArray(fetches)) options ??= fetches as RunOptions;
    const targets = new Map(named.length ? named : this.outputNames.map((name) => [name, null]));
    for (const name of targets.keys()) checkOutput(name, executor.model.outputs);
    const values = checkedFeeds(executor.model, feeds as Record<string, Fed>);
    const tensors = [
      ...Object.entries(feeds as object).map(([name, x]) => [`input "${name}"`, x]),
      ...[...targets].map(([name, x]) => [`output "${name}"`, x]),
    ].flatMap(([what, x]) =>
      [x].flat().flatMap((y) => (y?.onGpu ? { what, onGpu: y.onGpu, y } : [])),
    );
    for (const { onGpu } of tensors) onGpu.users++; // so that `dispose` waits for this run
    try {
      return await executor.enqueue(async (run, model, replayer) => {
        for (const { what, onGpu, y } of tensors) checkDevice(what, y, onGpu, replayer?.device);
        const kept = options?.keepsOnGpu ? this.outputNames : this.#keptOnGpu;
        return (await this.#run(new Map(values), targets, kept, run, model, replayer)) as O;
      }, options);
    } finally {
      for (const { onGpu } of tensors) letGo(onGpu);
    }
  }

  /**
   * Compiles and uploads for inputs of these shapes, by running the model on zeros. It stops where
   * data would decide what follows. An input whose shape is static needs no entry.
   */
  async warmup(shapes: Readonly<Record<string, readonly number[]>> = {}): Promise<void> {
    const feeds = new Map<string, Fed>(Object.keys(shapes).map((name) => [name, null]));
    for (const { name, type, shape: declared, containers } of this.executor.model.inputs) {
      const shape = Object.hasOwn(shapes, name) ? shapes[name] : declared;
      if (containers.length || !shape?.every((axis) => typeof axis === "number")) {
        throw new InputError(`warmup needs the shape of input '${name}', which must be a tensor.`);
      }
      const [own, size] = [tensorType(type!), shape.reduce((a, b) => a * b, 1)];
      const zeros = own === "string" ? Array(size).fill("") : new ARRAYS[own as Numeric](size);
      feeds.set(name, new Tensor(own, zeros, shape));
    }
    const values = checkedFeeds(this.executor.model, Object.fromEntries(feeds));
    await this.executor.enqueue(async (run, model) => {
      const { name } = await model.entry(values, this.outputNames);
      if (model.fallback) return;
      await run.rehearse(name, values).catch((error) => refuse(error, model, values));
    });
  }

  /** Yields the ids of the tokens with which a language model continues a prompt of ids. */
  generate(prompt: Iterable<number | bigint>, options: GenerateOptions = {}): Generation {
    if (this.executor.isReleased) throw new PywebError("the session is released.");
    return generateTokens(this.stepperClass, this.executor, prompt, options);
  }

  /** Continues several prompts in turn, each as `generate` would. `feeds` has an item for each. */
  generateBatch(
    prompts: readonly Iterable<number | bigint>[],
    options: Omit<GenerateOptions, "feeds" | "conversation"> & { feeds?: readonly Inputs[] } = {},
  ): BatchGeneration {
    const own = (number: number) => ({
      ...options,
      feeds: options.feeds?.[number],
      conversation: undefined,
    });
    return inTurn(prompts.map((prompt, number) => this.generate(prompt, own(number))));
  }

  /** @internal The stepper for models that need more than tokens. */
  get stepperClass(): typeof Stepper | undefined {
    return undefined;
  }

  /** Times each dispatch from now on, which slows runs down. */
  startProfiling(): void {
    if (!this.executor.replayer?.device.gpu.canTime)
      warn("cannot profile without timestamp-query.");
    this.executor.profiler.times = [];
  }

  /** Returns the dispatches of the runs that have ended since `startProfiling`. */
  endProfiling(): KernelTime[] {
    const { times = [] } = this.executor.profiler;
    this.executor.profiler.times = undefined;
    return times;
  }

  /** Frees the GPU memory, once the runs that are queued have finished. */
  release(): Promise<void> {
    return this.executor.release();
  }

  async #run(
    feeds: Values,
    targets: Map<string, unknown>,
    kept: string[],
    run: Run,
    model: Model,
    replayer?: Replayer,
  ) {
    for (const [name, value] of feeds) {
      const isEmpty = arraysIn(value).some((array) => array.buffer && !byteLength(array));
      if (isEmpty || model.deciding?.includes(name))
        feeds.set(name, await replayer!.download(value));
    }
    const wishFor = (name: string): Wish => {
      const target = targets.get(name);
      if (target instanceof Tensor) return target.onGpu ? "gpu" : "host";
      return !targets.has(name) ? "nowhere" : replayer && kept.includes(name) ? "gpu" : "host";
    };
    const entry = await model.entry(feeds, [...targets.keys()]);
    const all = await (
      model.fallback?.run(feeds, entry.outputs) ??
      run.call(entry.name, feeds, entry.outputs.map(wishFor))
    ).catch((error) => refuse(error, model, feeds));
    const names = [...targets.keys()];
    const results = names.map((name) => all[entry.outputs.indexOf(name)] ?? null);
    const toRead = results.map((value, index) =>
      wishFor(names[index]!) === "host" ? value : null,
    );
    const read = ((await replayer?.download(toRead)) ?? toRead) as Value[];
    const taken = new Set<unknown>(); // no two outputs share memory

    function handOver(value: Value, onGpu: boolean): Fed {
      if (!value || Array.isArray(value))
        return value && (value.map((x) => handOver(x, onGpu)) as Tensor[]);
      if (onGpu && value.type !== "string" && value.type !== "float64") {
        const isOwn = replayer!.leased.includes(value.buffer!) && !taken.has(value.buffer);
        value = isOwn ? value : replayer!.copy(value);
        replayer!.memory.giveAway(value.buffer!);
      } else if (taken.has(value.bytes)) {
        value = { ...value, bytes: value.bytes!.slice() };
      }
      taken.add(value.buffer ?? value.bytes);
      return toTensor(value, replayer?.device);
    }

    const outputs = names.map((name, index) => {
      const [target, value] = [targets.get(name), read[index] ?? results[index]!];
      if (!(target instanceof Tensor)) return [name, handOver(value, wishFor(name) === "gpu")];
      return [name, fill(name, target, value as NdArray, replayer?.device)];
    });
    return Object.fromEntries(outputs);
  }
}

function checkOutput(name: string, outputs: readonly ValueInfo[]): void {
  const output = outputs.find((value) => value.name === name);
  if (!output) throw unknownName("output", name, outputs);
  if (output.containers.some((container) => container.startsWith("map"))) {
    throw new UnsupportedError(`output '${name}' is no tensor. Name the others in fetches.`);
  }
}

/** Throws a run's error. If that lacked a plan, the model tells which inputs it has plans for. */
function refuse(error: unknown, model: Model, feeds: Values): never {
  throw error instanceof NoPlan && model.refusal ? model.refusal(feeds) : error;
}

/** Writes an output into the tensor that the caller has given for it. */
function fill(name: string, target: Tensor, result: NdArray, device?: Device): Tensor {
  const [got, wanted] = [
    describe({ ...result, type: tensorType(result.type) }),
    describe({ type: target.type, shape: target.dims }),
  ];
  if (got !== wanted)
    throw new InputError(`output '${name}' is ${got}, but its tensor is ${wanted}.`);
  if (result.type === "string") Object.assign(target.data, toTensor(result).data);
  else if (!target.onGpu) bytesOf(target.data as ArrayBufferView).set(result.bytes!);
  else if (target.onGpu.buffer !== result.buffer) device!.put(result, target.onGpu.buffer);
  return target;
}
