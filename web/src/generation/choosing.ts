// Says how a step must choose the next token, and chooses on the host where a step cannot.

import { InputError } from "../errors.js";
import { bytesOf, type NdArray, padded } from "../executor/values.js";
import { stepInput, type StepKind } from "../models/model.js";
import type { GenerateOptions } from "./options.js";
import { sample, type Sampling, seeded } from "./sampling.js";

/** Stands for a token of which only the embedding is known. */
export const EMBEDDED = -1;

const MOST_CANDIDATES = 1024; // for more, sorting on the GPU costs more than reading all logits
const [MARKS_AT_ONCE, MOST_MARKS] = [4096, 2 ** 22];

export class Chooser {
  readonly #sampling: Sampling;
  readonly #penalty: number;
  readonly #hook: GenerateOptions["processLogits"];
  readonly #isPlain: boolean;
  readonly #random: () => number;
  readonly #uniforms: number[] = []; // one for each token of the answer

  constructor(options: GenerateOptions) {
    const { temperature, topK = 0, topP = 1, seed, repetitionPenalty = 1 } = options;
    this.#sampling = { temperature: temperature || 1, topK: temperature ? topK : 1, topP };
    [this.#penalty, this.#hook] = [repetitionPenalty, options.processLogits];
    this.#isPlain = this.#sampling.topK === 1 && repetitionPenalty === 1 && !this.#hook;
    this.#random = seed === undefined ? Math.random : seeded(seed);
  }

  /** Returns how a step can choose as wanted, or else that it must give the logits. */
  wanted(hasGpu: boolean) {
    const { topK, topP } = this.#sampling;
    const needsSort = topK > MOST_CANDIDATES || (!topK && topP < 1);
    const givesLogits = !this.#isPlain && Boolean(this.#hook || needsSort || !hasGpu);
    // A power of two, so that few plans serve every topK.
    const count = topK && 2 ** (32 - Math.clz32(topK - 1));
    return { candidates: this.#isPlain || givesLogits ? null : count, givesLogits };
  }

  /** Returns whether the token of such a step is the one to take. */
  isChosenBy({ candidates }: StepKind): boolean {
    return this.#isPlain || candidates !== null;
  }

  /** Returns what a step needs to choose the answer's token at `index`. */
  feeds({ candidates }: StepKind, tokens: number[], index: number): [string, NdArray][] {
    if (candidates === null) return [];
    const { temperature, topK, topP } = this.#sampling;
    const within = Math.min(Math.max(temperature, 1e-30), 1e30); // float32
    const settings = Float32Array.of(within, topK, topP, this.#penalty, this.#uniform(index));
    const seen = this.#penalty === 1 ? [] : tokens.filter((token) => token < MOST_MARKS);
    const last = seen.reduce((a, b) => Math.max(a, b), 0);
    const marks = new Uint8Array(padded(last + 2, MARKS_AT_ONCE));
    for (const token of seen) marks[token] = 1;
    return [
      [stepInput("settings"), { type: "float32", shape: [1, 5], bytes: bytesOf(settings) }],
      [stepInput("marks"), { type: "uint8", shape: [1, marks.length], bytes: marks }],
    ];
  }

  /** Returns the answer's token at `index`, from the logits that follow some tokens. */
  choose({ bytes }: NdArray, tokens: number[], index: number): number {
    const [logits, penalty] = [new Float32Array(bytes!.slice().buffer), this.#penalty];
    const known = tokens.filter((token) => token !== EMBEDDED);
    for (const token of new Set(known)) {
      logits[token] = logits[token]! > 0 ? logits[token]! / penalty : logits[token]! * penalty;
    }
    const changed = this.#hook?.(known, logits) ?? logits;
    if (changed.length !== logits.length) {
      throw new InputError(`processLogits must return ${logits.length} numbers.`);
    }
    return sample(Float32Array.from(changed), this.#sampling, this.#uniform(index));
  }

  #uniform(index: number): number {
    return (this.#uniforms[index] ??= this.#random());
  }
}
