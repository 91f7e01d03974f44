// What one conversation carries from step to step: keys and values, and states of a fixed size.

import type { Command } from "../../../pyweb/devices/browser.js";
import { OutOfMemoryError } from "../errors.js";
import type { Device } from "../executor/device.js";
import { bitsOf, byteLength, type NdArray, padded, type Values } from "../executor/values.js";
import { type CacheTensor, type Decoder, stepInput } from "../models/model.js";

const LEAST_CAPACITY = 128; // positions

const rowBytes = ({ type, width }: CacheTensor) => (width * bitsOf(type)) / 8;

/** The state of a decoder, on a device or else on the host. Its buffers double as they fill. */
export class KeyValueCache {
  /** The positions in use. */
  length = 0;
  /** Whether it was computed for a sequence beyond `longFrom`, with other rotary tables. */
  isLong = false;
  readonly #arrays = new Map<string, NdArray>();
  #capacity = 0;
  #most = 0;

  constructor(
    private readonly decoder: Decoder,
    readonly device?: Device,
  ) {}

  /** Sets the most positions that it will hold, unless the device could not bind them. */
  limitTo(positions: number): void {
    this.#most = positions;
    const largest = Math.max(...this.decoder.cache.map((x) => x.heads * positions * rowBytes(x)));
    const limit = this.device?.gpu.maxBinding ?? Infinity;
    if (largest <= limit) return;
    throw new OutOfMemoryError(
      `the cache for ${positions} tokens takes ${largest} bytes in one tensor, but the device ` +
        `binds at most ${limit}. Use a shorter prompt, or lower maxTokens.`,
    );
  }

  /** Returns the arrays for a step to write into, with room for `count` more positions. */
  withRoom(count: number): Values {
    this.device?.checkAlive();
    const token = { name: stepInput("tokens"), type: "int32", shape: [1, 1] };
    for (const { name, type, shape } of [token, ...this.decoder.states]) {
      if (!this.#arrays.has(name)) this.#arrays.set(name, this.#zeros(type, shape));
    }
    if (this.length + count > this.#capacity) {
      const doubled = Math.max(2 ** Math.ceil(Math.log2(this.length + count)), LEAST_CAPACITY);
      const capacity = Math.min(doubled, padded(this.#most, 4)); // each head starts on a word
      for (const tensor of this.decoder.cache) this.#grow(tensor, capacity);
      this.#capacity = capacity;
    }
    return this.#arrays;
  }

  /** Truncates the cache. A state of a fixed size can only go back to the start. */
  rewind(length: number): void {
    if (length < this.length && this.decoder.states.length) this.close();
    this.length = Math.min(this.length, length);
  }

  /** Returns whether a sequence of this length has the rotary tables that it was made with. */
  suits(length: number): boolean {
    return this.isLong === length > (this.decoder.longFrom ?? length);
  }

  /** Forgets everything, unless it suits a sequence of this length. */
  prepareFor(length: number): void {
    if (this.suits(length)) return;
    this.rewind(0);
    this.isLong = !this.isLong;
  }

  close(): void {
    for (const { buffer } of this.#arrays.values()) buffer?.destroy();
    this.#arrays.clear();
    this.length = this.#capacity = 0;
  }

  #zeros(type: string, shape: number[]): NdArray {
    const size = byteLength({ type, shape });
    const buffer = this.device?.createStorage(size);
    return buffer ? { type, shape, buffer } : { type, shape, bytes: new Uint8Array(size) };
  }

  #grow(tensor: CacheTensor, capacity: number): void {
    const { name, type, heads, width } = tensor;
    const [old, grown] = [this.#arrays.get(name), this.#zeros(type, [1, heads, capacity, width])];
    const [before, after] = [this.#capacity * rowBytes(tensor), capacity * rowBytes(tensor)];
    const copies: Command[] = [];
    for (let head = 0; old && head < heads; head++) {
      if (old.buffer)
        copies.push([[old.buffer, head * before, before], grown.buffer!, head * after]);
      else grown.bytes!.set(old.bytes!.subarray(head * before, (head + 1) * before), head * after);
    }
    if (copies.length) this.device!.gpu.submit([copies]);
    old?.buffer?.destroy();
    this.#arrays.set(name, grown);
  }
}
