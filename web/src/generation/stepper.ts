// Runs a language model for one step at a time, and chooses each token.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { Replayer, Wish } from "../executor/replayer.js";
import {
  element,
  integers,
  type NdArray,
  product,
  type Value,
  type Values,
} from "../executor/values.js";
import type { Decoder } from "../models/model.js";
import type { KeyValueCache } from "./cache.js";
import type { GenerateOptions } from "./options.js";
import { sample, type Sampling } from "./sampling.js";

/** Stands for a token of which only the embedding is known. */
export const EMBEDDED = -1;

/** Returns the inputs that follow from some tokens, after `past` others. */
export function stepFeeds(decoder: Decoder, tokens: number[], past: number): Values {
  const count = tokens.length;
  const feeds: Values = new Map([[decoder.length, integers("uint8", [past, 0], [])]]);
  for (const { name, type, shape } of decoder.inputs) {
    const filled = (sizes: number[], at: (place: number) => number) =>
      feeds.set(
        name,
        integers(
          type!,
          sizes,
          Array.from({ length: product(sizes) }, (_, i) => at(i)),
        ),
      );
    // Qwen has positions in time, height and width.
    const axes = shape?.length === 3 ? [typeof shape[0] === "number" ? shape[0] : 3] : [];
    const position = (place: number) => past + (place % count);
    if (name === "input_ids") filled([1, count], (place) => Math.max(tokens[place]!, 0));
    else if (name === "attention_mask") filled([1, past + count], () => 1);
    else if (name === "position_ids") filled([...axes, 1, count], position);
    else if (name === "cache_position") filled([count], position);
    else if (name === "use_cache_branch") filled([1], () => Number(past > 0));
    else filled([], () => 1);
  }
  return feeds;
}

export const onHost = async (arrays: Value[], replayer?: Replayer) =>
  ((await replayer?.download(arrays)) ?? arrays) as NdArray[];

export const floatsOf = ({ bytes }: NdArray) => new Float32Array(bytes!.slice().buffer);

/** The steps of a decoder that needs nothing but tokens. It reads back one token, or all logits. */
export class Stepper {
  decoder!: Decoder;

  constructor(
    readonly executor: Executor,
    protected readonly options: GenerateOptions,
    protected readonly sampling: Sampling,
  ) {}

  /** Finds the decoder, and returns the prompt as its steps take it. */
  async open(prompt: number[]): Promise<number[]> {
    this.decoder = await this.executor.enqueue((_, model) => model.decoder());
    this.check();
    return prompt;
  }

  /** Returns how many tokens a step can take, after `past` others. */
  chunk(_past: number): number {
    return this.decoder.chunk;
  }

  /** Appends `tokens`, which are among `all`, to the cache. Returns what `choose` needs. */
  step(cache: KeyValueCache, tokens: number[], _all: number[]): Promise<NdArray[]> {
    return this.executor.enqueue(async (run, model, replayer) => {
      const decoder = await model.decoder();
      const feeds = new Map([
        ...stepFeeds(decoder, tokens, cache.length),
        ...cache.withRoom(tokens.length),
      ]);
      const outputs = await run.call(
        tokens.length > 1 ? decoder.prompt : decoder.token,
        feeds,
        this.wishes,
      );
      cache.length += tokens.length;
      return onHost(
        outputs.filter((_, place) => this.wishes[place] === "host"),
        replayer,
      );
    });
  }

  /** Returns the token that follows some others, from the output of their last step. */
  choose([output]: NdArray[], tokens: number[]): number {
    if (this.wishes[0] === "host") return Number(element(output!));
    const { repetitionPenalty: penalty = 1, processLogits } = this.options;
    const [logits, known] = [floatsOf(output!), tokens.filter((token) => token !== EMBEDDED)];
    for (const token of new Set(known)) {
      logits[token] = logits[token]! > 0 ? logits[token]! / penalty : logits[token]! * penalty;
    }
    const changed = processLogits?.(known, logits) ?? logits;
    if (changed.length !== logits.length) {
      throw new InputError(`processLogits must return ${logits.length} numbers.`);
    }
    return sample(Float32Array.from(changed), this.sampling);
  }

  /** Frees what its steps have shared. */
  close(): void {}

  /** Where a step must leave the likeliest token, and the logits. */
  protected get wishes(): Wish[] {
    const { repetitionPenalty = 1, processLogits } = this.options;
    const isPlain = this.sampling.topK === 1 && repetitionPenalty === 1 && !processLogits;
    return isPlain ? ["host", "nowhere"] : ["nowhere", "host"];
  }

  protected check(): void {
    const { feeds, encoder, withPast, embedder } = this.options;
    if (feeds ?? encoder ?? withPast ?? embedder) {
      throw new InputError("an export generates from tokens alone.");
    }
  }
}
