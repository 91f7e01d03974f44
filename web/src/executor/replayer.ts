// Runs the GPU stages of one session's plans, on one device.

import type { Span, Submissions } from "../../../pyweb/devices/browser.js";
import { InputError } from "../errors.js";
import type { Model } from "../models/model.js";
import { type Device, spanOf } from "./device.js";
import type { Match } from "./matching.js";
import { Memory } from "./memory.js";
import type { Profiler } from "./profiler.js";
import type { GpuStage, Place, Plan } from "./schema.js";
import { BoundStage } from "./stage.js";
import { arraysIn, byteLength, type NdArray, type Value } from "./values.js";

const NO_FAULT = new Uint8Array(4).fill(255);
const MOST_UNREAD = 256; // stages that are queued before the host waits for the GPU

/** What a session has done so far. */
export interface Counts {
  programsCompiled: number;
  dispatches: number;
  readbacks: number;
}

/** Where a caller wants an output. "nowhere" discards it. */
export type Wish = "host" | "gpu" | "nowhere";

/** Takes over the wait for a readback. The arrays that it reads have no bytes until it ends. */
export type Defer = (reading: Promise<void>) => void;

export class Replayer {
  readonly memory: Memory;
  /** The buffers that the current run has leased, in order. */
  readonly leased: GPUBuffer[] = [];
  readonly #heldToTheEnd: GPUBuffer[] = [];
  readonly #bound = new WeakMap<GpuStage, BoundStage>();
  readonly #fault: GPUBuffer;
  // The fault word of each stage is copied into a log, which is read with the next results.
  readonly #log: GPUBuffer;
  #logged: [GpuStage, registers: number[]][] = [];
  #unread = 0;

  constructor(
    readonly device: Device,
    private readonly model: Model,
    private readonly counts: Counts,
    private readonly profiler: Profiler,
  ) {
    this.memory = new Memory(device);
    this.#fault = this.memory.create(4);
    this.#log = this.memory.create(4 * MOST_UNREAD);
  }

  /** Starts to compile a stage's programs, and returns the pipeline of each dispatch. */
  compile({ programs }: Plan, { dispatches }: GpuStage) {
    const count = () => this.counts.programsCompiled++;
    const pipelines = dispatches.map((x) => this.device.pipeline(programs[x.program]!, count));
    return Promise.all(pipelines);
  }

  /** Uploads the weights that some stages lack. A weight counts only once it is whole. */
  async upload(stages: readonly GpuStage[], signal?: AbortSignal): Promise<void> {
    const { memory, device } = this;
    const sizes = new Map(stages.flatMap((x) => x.weights).filter(([x]) => !memory.weights.has(x)));
    if (!sizes.size) return;
    const buffers = new Map<string, GPUBuffer>();
    try {
      for (const [name, size] of sizes) buffers.set(name, memory.create(size));
      await this.model.load(sizes, signal, async (parts) => {
        for (const [name, offset, bytes] of parts) device.write(buffers.get(name)!, bytes, offset);
        await device.flush();
      });
    } catch (error) {
      for (const buffer of buffers.values()) memory.destroy(buffer);
      throw error;
    }
    for (const [name, buffer] of buffers) memory.weights.set(name, buffer);
  }

  /** Adds a stage's results to the match's arrays. */
  async run(
    stage: GpuStage,
    { plan, sizes, arrays }: Match,
    { wishes, signal, defer }: { wishes?: Map<number, Wish>; signal?: AbortSignal; defer?: Defer },
  ): Promise<void> {
    const bound = this.#bound.get(stage) ?? (await this.#load(plan, stage, signal));
    const { memory, device } = this;
    const { registers } = sizes;
    const own = new Map<number, GPUBuffer>();
    const bufferAt = ([kind, key]: Place): GPUBuffer =>
      kind === "weight"
        ? memory.weights.get(key)!
        : kind === "slot"
          ? memory.slots[key]!
          : own.get(key)!;
    stage.slots.forEach((x, slot) =>
      memory.reserve(slot, Math.max(...x.map((y) => registers[y]!))),
    );
    for (const number of stage.residents) {
      const array = arrays.get(number) as NdArray;
      own.set(number, array.buffer ?? this.copy(array).buffer!);
    }
    for (const [number, size] of stage.allocations) own.set(number, this.lease(registers[size]!));
    for (const [number, place] of stage.uploads) {
      device.put(arrays.get(number) as NdArray, bufferAt(place));
    }
    const submissions = bound.commands(sizes, bufferAt, this.#fault);
    const [last, toRead] = [submissions.at(-1)!, [] as NdArray[]];
    for (const { array: number, place, type, shape, isRead } of stage.results) {
      const array = { type, shape: shape.map((axis) => registers[axis]!), buffer: bufferAt(place) };
      const wish = isRead && (wishes?.get(number) ?? "host");
      if (wish === "host") toRead.push(array);
      if (wish === "gpu")
        last.push([spanOf(array), (array.buffer = this.lease(byteLength(array))), 0]);
      arrays.set(number, array);
    }
    if (stage.faults.length) {
      device.write(this.#fault, NO_FAULT);
      last.push([[this.#fault, 0, 4], this.#log, 4 * this.#logged.length]);
      this.#logged.push([stage, registers]);
    }
    this.counts.dispatches += stage.dispatches.length;
    if (this.profiler.isOn && device.gpu.canTime && stage.dispatches.length) {
      await this.profiler.submit(device, submissions.splice(0, Infinity, []), stage.dispatches);
    }
    if (!toRead.length && ++this.#unread < MOST_UNREAD) device.gpu.submit(submissions);
    else if (defer) defer(this.#read(toRead, submissions));
    else await this.#read(toRead, submissions);
  }

  /** Brings the arrays in a value to the host, as new arrays. It also looks for earlier faults. */
  async download(value: Value): Promise<Value> {
    const copies = new Map<NdArray, NdArray>();
    for (const array of arraysIn(value)) if (!array.bytes) copies.set(array, { ...array });
    if (copies.size || this.#logged.length) await this.#read([...copies.values()]);
    const replaced = (x: Value): Value =>
      Array.isArray(x) ? x.map(replaced) : (copies.get(x!) ?? x);
    return replaced(value);
  }

  /** Returns a buffer that is the run's until `sweep` finds it unused. */
  lease(size: number): GPUBuffer {
    this.leased.push(this.memory.lease(size));
    return this.leased.at(-1)!;
  }

  /** Returns a copy of an array on the GPU. */
  copy(array: NdArray): NdArray {
    const buffer = this.lease(byteLength(array));
    this.device.put(array, buffer);
    return { type: array.type, shape: array.shape, buffer };
  }

  /** Frees the leased buffers from index `first` on, except those that `live` uses. */
  sweep(first: number, live: Value): void {
    const used = new Set(arraysIn(live).map((array) => array.buffer));
    for (const buffer of this.leased.splice(first)) {
      if (used.has(buffer)) this.leased.push(buffer);
      else this.memory.free(buffer);
    }
  }

  /** Keeps `sweep` from freeing those of a value's buffers that were leased from `first` on. */
  holdToTheEnd(first: number, value: Value): void {
    for (const { buffer } of arraysIn(value)) {
      const index = this.leased.indexOf(buffer!, first);
      if (index >= 0) this.#heldToTheEnd.push(...this.leased.splice(index, 1));
    }
  }

  /** Releases a run's buffers, whether or not it succeeded. */
  finish(): void {
    for (const buffer of this.#heldToTheEnd.splice(0)) this.memory.free(buffer);
    this.sweep(0, null);
    this.memory.trim();
    this.#logged = [];
  }

  async #load(plan: Plan, stage: GpuStage, signal?: AbortSignal): Promise<BoundStage> {
    const compiling = this.compile(plan, stage);
    compiling.catch(() => {}); // it is awaited below, unless the upload fails first
    await this.upload([stage], signal);
    this.#bound.set(stage, new BoundStage(stage, plan.programs, await compiling, this.memory));
    return this.#bound.get(stage)!;
  }

  /** Submits commands, and then moves some arrays to the host. */
  async #read(arrays: NdArray[], submissions?: Submissions): Promise<void> {
    const logged = this.#logged.splice(0);
    const log: Span = [this.#log, 0, 4 * logged.length];
    this.#unread = 0;
    this.counts.readbacks++;
    const [codes, ...chunks] = await this.device.read([log, ...arrays.map(spanOf)], submissions);
    new Uint32Array(codes!.buffer).forEach((code, index) => {
      const [{ faults }, registers] = logged[index]!;
      if (code >= faults.length) return;
      const [node, register, complaint] = faults[code]!;
      const size = registers[register]!;
      const range = `[${-size}, ${size - 1}], the range of the axis it picks from`;
      throw new InputError(`${node}: ${complaint || `an index is outside ${range}`}.`);
    });
    arrays.forEach((array, index) => {
      array.bytes = chunks[index]!.subarray(0, byteLength(array));
      array.buffer = undefined;
    });
  }
}
