// A WebGPU device with its compiled programs, which all of its sessions share.

import countShader from "../../../pyweb/devices/count.wgsl";
import optionalFeatures from "../../../pyweb/devices/features.json" with { type: "json" };
import {
  type AdapterChoice,
  Gpu,
  type Pipeline,
  type Span,
  type Submissions,
} from "../../../pyweb/devices/browser.js";
import { DeviceError, DeviceLostError, OutOfMemoryError } from "../errors.js";
import type { Program } from "./schema.js";
import { byteLength, type NdArray, padded } from "./values.js";

const MOST_PROGRAMS = 512;
const KEPT_READBACK = 2 ** 22; // a larger buffer costs more to hold than to create again
const PADDING = 32; // a quad of the widest type, which the last invocation may write whole

/** Waits for the GPU, and turns its errors into pyweb's. */
async function settled<T>(work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    const { name, message } = error as Error;
    if (name === "lost") throw new DeviceLostError(`the device was lost: ${message}`);
    if (name !== "out-of-memory") throw new DeviceError(`the device refused a command: ${message}`);
    throw new OutOfMemoryError(`the device has no memory left: ${message}`);
  }
}

let shared: Promise<Device | undefined> | undefined;
const wrapped = new WeakMap<object, Device>();

export class Device {
  readonly #programs = new Map<string, Promise<Pipeline>>();
  #spareReadback?: GPUBuffer;

  private constructor(readonly gpu: Gpu) {}

  /** Returns the default device, and opens another if that was lost. */
  static async shared(choice: AdapterChoice): Promise<Device | undefined> {
    const asked = shared;
    const device = await asked?.catch(() => undefined);
    if (device && !device.gpu.isLost) return device;
    if (shared === asked) {
      shared = settled(Gpu.open(countShader, optionalFeatures, choice)).then(
        (gpu) => gpu && new Device(gpu),
      );
    }
    return shared;
  }

  static wrap(own: object): Device {
    if (!("createComputePipelineAsync" in own)) throw new DeviceError("`device` is no GPUDevice.");
    if (!wrapped.has(own)) {
      wrapped.set(own, new Device(new Gpu(own as GPUDevice, countShader, optionalFeatures)));
    }
    return wrapped.get(own)!;
  }

  /** Returns a program's pipeline. `onCompile` is called unless the device has it already. */
  pipeline({ wgsl, inputs, updated, reportsFaults, features }: Program, onCompile: () => void) {
    let pipeline = this.#programs.get(wgsl);
    if (!pipeline) {
      const bindings = ["uniform", "storage", ...Array(inputs).fill("read-only-storage")];
      bindings.fill("storage", bindings.length - updated);
      if (reportsFaults) bindings.push("storage");
      pipeline = settled(this.gpu.compile([[wgsl, bindings, features]])).then(([only]) => only!);
      pipeline.catch(() => this.#programs.delete(wgsl));
      onCompile();
    }
    this.#programs.delete(wgsl); // a Map keeps its order, so the first is the least recently used
    this.#programs.set(wgsl, pipeline);
    const [oldest] = this.#programs.keys();
    if (this.#programs.size > MOST_PROGRAMS) this.#programs.delete(oldest!);
    return pipeline;
  }

  checkAlive(): void {
    if (this.gpu.isLost) throw new DeviceLostError("this data was lost with its device.");
  }

  /** Returns a buffer of zeros that kernels can bind. */
  createStorage(bytes: number): GPUBuffer {
    const [size, { maxBinding, name }] = [padded(bytes || 1, PADDING), this.gpu];
    if (size > maxBinding) {
      throw new OutOfMemoryError(
        `a buffer of ${size} bytes is needed, but ${name} allows at most ${maxBinding}. ` +
          "Use a smaller batch or input.",
      );
    }
    return this.gpu.createBuffer(size, "storage");
  }

  write(buffer: GPUBuffer, bytes: Uint8Array, offset = 0): void {
    const { queue } = this.gpu.device;
    const whole = bytes.length - (bytes.length % 4);
    queue.writeBuffer(buffer, offset, bytes as Uint8Array<ArrayBuffer>, 0, whole);
    if (whole < bytes.length) {
      const word = new Uint8Array(4);
      word.set(bytes.subarray(whole));
      queue.writeBuffer(buffer, offset + whole, word);
    }
  }

  /** Puts an array, from the host or from the GPU, into a buffer. */
  put(array: NdArray, target: GPUBuffer, offset = 0): void {
    if (array.bytes) this.write(target, array.bytes, offset);
    else this.gpu.submit([[[spanOf(array), target, offset]]]);
  }

  flush(): Promise<void> {
    return settled(this.gpu.flush());
  }

  /** Submits commands, and returns the timestamps before and after each dispatch. */
  time(submissions: Submissions): Promise<bigint[]> {
    return settled(this.gpu.readStamps(this.gpu.stamp(submissions)));
  }

  /** Submits commands, and returns what the spans hold after them. */
  async read(spans: Span[], submissions?: Submissions): Promise<Uint8Array[]> {
    const total = spans.reduce((sum, [, , size]) => sum + size, 0);
    let readback = this.#spareReadback;
    if (readback && readback.size > total) this.#spareReadback = undefined;
    else readback = this.gpu.createBuffer(total, "readback");
    const receipt = this.gpu.submit(submissions, spans, readback);
    let end = 0;
    const cut = (all: ArrayBuffer) =>
      spans.map(([, , size]) => new Uint8Array(all.slice(end, (end += size))));
    // After a failure the buffer may still be mapped, so it is only dropped.
    const chunks = await settled(this.gpu.mapped(readback, total, receipt, cut));
    const isKept = readback.size <= KEPT_READBACK;
    (isKept ? this.#spareReadback : readback)?.destroy();
    if (isKept) this.#spareReadback = readback;
    return chunks;
  }
}

/** Returns the words that hold an array on the GPU. */
export const spanOf = (array: NdArray): Span => [array.buffer!, 0, padded(byteLength(array), 4)];
