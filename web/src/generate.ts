// Drives a language model, token by token, with its key-value cache on the GPU.

import { KeyValueCache } from "./cache.js";
import { InputError } from "./errors.js";
import type { Executor } from "./executor/executor.js";
import { element, integers, type NdArray, product, type Values } from "./executor/values.js";
import type { Decoder } from "./models/model.js";
import { sample, seeded } from "./sampling.js";

export interface GenerateOptions {
  /** The most tokens to generate. The default is 256. */
  maxTokens?: number;
  /** The stream ends before any of these tokens. */
  stop?: readonly number[];
  /** The default, 0, takes the likeliest token. */
  temperature?: number;
  topK?: number;
  topP?: number;
  seed?: number;
  /** The most tokens that the model takes, if it has no table of positions to tell it. */
  context?: number;
  /** Ends the stream after the token that is being computed. So does leaving the loop. */
  signal?: AbortSignal;
}

const INTEGER_OPTIONS = ["maxTokens", "topK", "seed", "context"];
const OPTIONS = [...INTEGER_OPTIONS, "temperature", "topP", "stop"];

function checkOptions(options: GenerateOptions): void {
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || name === "signal") continue;
    const isNumber = INTEGER_OPTIONS.includes(name) ? Number.isSafeInteger : isFinite;
    const isWithin = (x: number) => isNumber(x) && (name === "topP" ? x > 0 && x <= 1 : x >= 0);
    if (!OPTIONS.includes(name) || ![value].flat().every(isWithin)) {
      throw new InputError(`generate takes no ${name} of ${value}.`);
    }
  }
}

/** Returns a step's inputs but the cache, for tokens that follow `past` others. */
function stepFeeds(decoder: Decoder, tokens: number[], past: number): Values {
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
    if (name === "input_ids") filled([1, count], (place) => tokens[place]!);
    else if (name === "attention_mask") filled([1, past + count], () => 1);
    else if (name === "position_ids")
      filled([...axes, 1, count], (place) => past + (place % count));
    else filled([1], () => Number(past > 0));
  }
  return feeds;
}

/** @internal Yields the tokens that follow a prompt. Each is computed when it is asked for. */
export async function* generateTokens(
  executor: Executor,
  prompt: Iterable<number | bigint>,
  options: GenerateOptions,
): AsyncGenerator<number, void> {
  checkOptions(options);
  const { maxTokens = 256, stop = [], temperature = 0, topK = 0, topP = 1, seed, signal } = options;
  const sampling = {
    temperature,
    topK,
    topP,
    random: seed === undefined ? Math.random : seeded(seed),
  };
  const isGreedy = !temperature || topK === 1;
  const unread = Array.from(prompt, Number);
  if (!unread.length || !unread.every((id) => Number.isSafeInteger(id) && id >= 0)) {
    throw new InputError("the prompt must be a list of token ids, with at least one in it.");
  }
  const decoder = await executor.enqueue((_, model) => model.decoder());
  const context = Math.min(options.context || Infinity, decoder.context ?? Infinity);
  if (unread.length > context) {
    throw new InputError(
      `the prompt has ${unread.length} tokens, but the model's context is ${context}.`,
    );
  }
  const count = Math.min(maxTokens, context - unread.length + 1);
  const positions = unread.length + Math.max(count - 1, 0);
  const cache = new KeyValueCache(decoder, executor.replayer?.device);
  cache.checkFits(positions);

  /** Appends tokens to the cache, and returns the likeliest token or else the logits. */
  const step = (tokens: number[]) =>
    executor.enqueue(async (run, model, replayer) => {
      const names = await model.decoder();
      const feeds = stepFeeds(decoder, tokens, cache.length);
      for (const [name, array] of cache.withRoom(tokens.length, positions)) feeds.set(name, array);
      const wishes = isGreedy ? (["host", "nowhere"] as const) : (["nowhere", "host"] as const);
      const outputs = await run.call(tokens.length > 1 ? names.prompt : names.token, feeds, wishes);
      const output = outputs[isGreedy ? 0 : 1]!;
      cache.length += tokens.length;
      return ((await replayer?.download(output)) ?? output) as NdArray;
    });

  try {
    for (let left = count; left > 0; left--) {
      let output!: NdArray;
      while (unread.length) {
        if (signal?.aborted) return;
        output = await step(unread.splice(0, decoder.chunk));
      }
      const logits = () => new Float32Array(output.bytes!.slice().buffer);
      const token = isGreedy ? Number(element(output)) : sample(logits(), sampling);
      if ([stop].flat().includes(token)) return;
      yield token;
      unread.push(token);
    }
  } finally {
    cache.close();
  }
}
