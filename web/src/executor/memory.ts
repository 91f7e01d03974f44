// A session's GPU memory: its weights, a pool of slots that all plans share, and leased buffers.

import type { Device } from "./device.js";
import { padded } from "./values.js";

const GROWTH = 8; // a buffer grows with up to an eighth to spare, so that it soon stops
const FREE_BYTES = 2 ** 25;
const FREE_BUFFERS = 256;

export class Memory {
  readonly weights = new Map<string, GPUBuffer>();
  readonly slots: GPUBuffer[] = [];
  /** All that must be destroyed with the session. */
  readonly #held = new Set<GPUBuffer>();
  readonly #free: GPUBuffer[] = [];

  constructor(readonly device: Device) {}

  get bytes(): number {
    return [...this.#held].reduce((sum, { size }) => sum + size, 0);
  }

  /** Takes charge of a buffer. */
  keep(buffer: GPUBuffer): GPUBuffer {
    this.#held.add(buffer);
    return buffer;
  }

  /** Leaves a buffer to a user who may outlive the session. */
  giveAway(buffer: GPUBuffer): void {
    this.#held.delete(buffer);
  }

  create(size: number): GPUBuffer {
    return this.keep(this.device.createStorage(size));
  }

  destroy(buffer: GPUBuffer): void {
    this.#held.delete(buffer);
    buffer.destroy();
  }

  /** Makes a slot of the pool at least this large. */
  reserve(slot: number, size: number): void {
    const old = this.slots[slot];
    if (old && old.size >= size) return;
    this.slots[slot] = this.create(old ? this.#bucket(size) : size);
    if (old) this.destroy(old);
  }

  /** Returns a buffer for one array, to be handed back with `free`. */
  lease(size: number): GPUBuffer {
    const bucket = this.#bucket(size);
    const index = this.#free.findLastIndex((buffer) => buffer.size === bucket);
    return index < 0 ? this.create(bucket) : this.#free.splice(index, 1)[0]!;
  }

  free(buffer: GPUBuffer): void {
    if (this.#held.has(buffer)) this.#free.push(buffer);
  }

  /** Destroys free buffers, except the latest few, which the next run may reuse. */
  trim(keep = FREE_BYTES): void {
    let bytes = this.#free.reduce((sum, { size }) => sum + size, 0);
    while (bytes > keep || this.#free.length > FREE_BUFFERS) {
      bytes -= this.#free[0]!.size;
      this.destroy(this.#free.shift()!);
    }
  }

  close(): void {
    for (const buffer of this.#held) this.destroy(buffer);
  }

  /** Rounds a size up to a size class, so that buffers can be reused. */
  #bucket(size: number): number {
    const step = Math.max(2 ** Math.floor(Math.log2(size || 1)) / GROWTH, 32);
    return Math.max(Math.min(padded(size || 1, step), this.device.gpu.maxBinding), size);
  }
}
