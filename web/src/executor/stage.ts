// Turns a GPU stage into commands, for the sizes and the buffers of one run.
//
// A system resets a GPU that takes too long over one submission. So commands are cut into
// submissions, and a dispatch into slices, by an estimate of their work in operations.

import type { Command, Pipeline, Span, Submissions } from "../../../pyweb/devices/browser.js";
import type { Sizes } from "./matching.js";
import type { Memory } from "./memory.js";
import type { Dispatch, GpuStage, Place, Program } from "./schema.js";
import { bytesOf, padded } from "./values.js";

const EXECUTOR_WORDS = 3; // of a dispatch's uniforms: the slice, the pass, and zero
const UNIFORM_WORDS = 64; // WebGPU aligns uniform bindings to 256 bytes
const BLOCK = 256; // workgroups
const GRID_WIDTH = 32768;
const MOST_WORK = 2 ** 35;
const FIRST_WORK = 2 ** 31; // the first submission is shorter, so that the GPU starts early
const LEAST_WORK = 2 ** 24;
const WORK_A_BYTE = 8;
const KEPT_GROUPS = 4; // of a dispatch. A loop's carried values alternate between buffers.

export class BoundStage {
  readonly #starts = [0]; // of each dispatch's uniforms, in words; the last is their end
  readonly #uniforms: GPUBuffer;
  readonly #groups: { buffers: GPUBuffer[]; group: GPUBindGroup }[][];
  #written?: Sizes;
  #counting?: GPUBuffer; // 0, 1, 2, ...: the source of pass and slice numbers

  constructor(
    private readonly stage: GpuStage,
    private readonly programs: readonly Program[],
    private readonly pipelines: readonly Pipeline[],
    private readonly memory: Memory,
  ) {
    let end = 0;
    for (const { uniforms } of stage.dispatches) {
      this.#starts.push((end += padded(EXECUTOR_WORDS + uniforms.length, UNIFORM_WORDS)));
    }
    this.#uniforms = memory.keep(memory.device.gpu.createBuffer(4 * (end || 1), "uniform"));
    this.#groups = stage.dispatches.map(() => []);
  }

  /** Writes the uniforms, and returns the commands. `fault` is the buffer of the fault word. */
  commands(sizes: Sizes, bufferAt: (place: Place) => GPUBuffer, fault: GPUBuffer): Submissions {
    if (this.#written !== sizes) this.#writeUniforms(sizes);
    const { registers } = sizes;
    const submissions: Command[][] = [[]];
    let [spent, budget] = [0, FIRST_WORK];
    this.stage.dispatches.forEach((dispatch, index) => {
      const group = this.#bind(dispatch, index, dispatch.buffers.map(bufferAt), fault);
      const { workgroups, passes, atOnce, work } = launchOf(dispatch, registers);
      for (let pass = 0; pass < passes; pass++) {
        for (let first = 0; first < workgroups; first += atOnce) {
          if (spent && spent + work > budget) {
            submissions.push([]);
            [spent, budget] = [0, MOST_WORK];
          }
          spent += work;
          const commands = submissions.at(-1)!;
          if (passes > 1) commands.push(this.#setUniform(index, 1, pass, passes));
          if (atOnce < workgroups) {
            commands.push(this.#setUniform(index, 0, first / BLOCK, workgroups / BLOCK));
          }
          const count = Math.min(atOnce, workgroups - first);
          const [x, y] = [Math.min(count, GRID_WIDTH), Math.ceil(count / GRID_WIDTH)];
          commands.push([this.pipelines[index]!, group, x, y, index]);
        }
      }
    });
    return submissions;
  }

  #writeUniforms(sizes: Sizes): void {
    const words = new Uint32Array(this.#starts.at(-1)!);
    const low = sizes.wide.map((value) => Number(BigInt.asUintN(32, value)));
    this.stage.dispatches.forEach(({ uniforms }, index) => {
      const start = this.#starts[index]! + EXECUTOR_WORDS;
      uniforms.forEach((register, word) => (words[start + word] = low[register]!));
    });
    this.memory.device.write(this.#uniforms, bytesOf(words));
    this.#written = sizes;
  }

  /** Returns the copy that sets a word of a dispatch's uniforms to a value, which is below `end`. */
  #setUniform(index: number, word: number, value: number, end: number): Command {
    if (!this.#counting || this.#counting.size < 4 * end) {
      // Commands may still name the old buffer, so it lives as long as the session.
      // The numbers fill its padding too, since its size tells how many it has.
      const numbers = Uint32Array.from({ length: padded(2 * end, 8) }, (_, number) => number);
      this.#counting = this.memory.create(numbers.byteLength);
      this.memory.device.write(this.#counting, bytesOf(numbers));
    }
    return [[this.#counting, 4 * value, 4], this.#uniforms, 4 * (this.#starts[index]! + word)];
  }

  #bind(dispatch: Dispatch, index: number, buffers: GPUBuffer[], fault: GPUBuffer): GPUBindGroup {
    const kept = this.#groups[index]!;
    const found = kept.find((entry) => entry.buffers.every((x, binding) => x === buffers[binding]));
    if (found) return found.group;
    const { gpu } = this.memory.device;
    const [start, end] = [this.#starts[index]!, this.#starts[index + 1]!];
    const bound = this.programs[dispatch.program]!.reportsFaults ? [...buffers, fault] : buffers;
    const whole = (x: GPUBuffer): Span => [x, 0, Math.min(x.size - (x.size % 16), gpu.maxBinding)];
    const uniforms: Span = [this.#uniforms, 4 * start, 4 * (end - start)];
    const group = gpu.bind(this.pipelines[index]!, [uniforms, ...bound.map(whole)]);
    kept.unshift({ buffers, group });
    kept.splice(KEPT_GROUPS);
    return group;
  }
}

/** Returns how a dispatch is run: `passes` times, in slices of `atOnce` workgroups and `work`. */
function launchOf(dispatch: Dispatch, registers: readonly number[]) {
  const workgroups = registers[dispatch.workgroups]!;
  const passes = dispatch.passes === null ? 1 : registers[dispatch.passes]!;
  const total = registers[dispatch.operations]! + WORK_A_BYTE * registers[dispatch.traffic]!;
  const work = Math.max(total / (passes || 1), LEAST_WORK);
  if (work <= MOST_WORK || workgroups <= BLOCK) {
    return { workgroups, passes, atOnce: workgroups, work };
  }
  const blocks = Math.max(Math.floor((workgroups * MOST_WORK) / work / BLOCK), 1);
  const atOnce = Math.min(blocks * BLOCK, GRID_WIDTH);
  return { workgroups, passes, atOnce, work: (work * atOnce) / workgroups };
}
