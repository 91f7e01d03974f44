// Drives a language model, token by token, with its key-value cache on the GPU.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { NdArray } from "../executor/values.js";
import { KeyValueCache } from "./cache.js";
import { checkedPrompt, type GenerateOptions } from "./options.js";
import { seeded } from "./sampling.js";
import type { Stepper } from "./stepper.js";

export type FinishReason = "stop" | "maxTokens" | "context" | "cancelled" | "error";

/** A stream of token ids. Each is computed when it is asked for. */
export interface Generation extends AsyncGenerator<number, void> {
  /** Why it has ended, once it has. */
  finishReason?: FinishReason;
  /** How many tokens of the prompt came from a conversation's cache. */
  cachedTokens: number;
}

/** A stream of pairs: the number of a prompt, and its next token. */
export interface BatchGeneration extends AsyncGenerator<[number, number], void> {
  finishReasons: (FinishReason | undefined)[];
}

/**
 * Keeps the cache from one call of `generate` to the next. A call then reads only those tokens of
 * its prompt from the first that differs from what the model has read. It ends the stream before.
 */
export class Conversation {
  /** @internal */
  latest?: { stream: Generation; executor: Executor; cache: KeyValueCache; tokens: number[] };

  /** Frees the cache now, and not when the conversation is collected. */
  async clear(): Promise<void> {
    (await endLatest(this))?.cache.close();
  }
}

async function endLatest(conversation?: Conversation) {
  const latest = conversation?.latest;
  if (latest) conversation.latest = undefined;
  await latest?.stream.return();
  return latest;
}

/** Returns a cache for a prompt. It holds what the conversation has read of that already. */
async function cacheFor(stepper: Stepper, tokens: number[], options: GenerateOptions) {
  const { executor, decoder } = stepper;
  const [earlier, device] = [await endLatest(options.conversation), executor.replayer?.device];
  const isUsable = earlier?.executor === executor && earlier.cache.device === device;
  if (isUsable && !device?.gpu.isLost && !options.feeds) {
    const differs = (token: number, place: number) =>
      token !== earlier.tokens[place] || place === tokens.length - 1;
    earlier.cache.rewind(tokens.findIndex(differs));
    return earlier.cache;
  }
  earlier?.cache.close();
  return new KeyValueCache(decoder, device);
}

/** @internal */
export function generateTokens(
  StepperClass: typeof Stepper,
  executor: Executor,
  prompt: Iterable<number | bigint>,
  options: GenerateOptions,
): Generation {
  const {
    maxTokens = 256,
    stop = [],
    temperature,
    topK = 0,
    topP = 1,
    seed,
    conversation,
  } = options;

  async function* continuation(): AsyncGenerator<number, void> {
    let [reason, keepsCache]: [FinishReason, boolean] = ["cancelled", false];
    let stepper: Stepper | undefined, cache: KeyValueCache | undefined;
    try {
      const given = checkedPrompt(prompt, options);
      const random = seed === undefined ? Math.random : seeded(seed);
      const sampling = {
        temperature: temperature || 1,
        topK: temperature ? topK : 1,
        topP,
        random,
      };
      stepper = new StepperClass(executor, options, sampling);
      const tokens = await stepper.open(given);
      const context = Math.min(options.context || Infinity, stepper.decoder.context ?? Infinity);
      if (tokens.length > context) {
        throw new InputError(
          `the prompt has ${tokens.length} tokens, but the model's context is ${context}.`,
        );
      }
      const count = Math.min(maxTokens, context - tokens.length + 1);
      cache = await cacheFor(stepper, tokens, options);
      cache.limitTo(tokens.length + Math.max(count - 1, 0));
      stream.cachedTokens = cache.length;
      if (conversation && (keepsCache = !options.feeds)) {
        conversation.latest = { stream, executor: stepper.executor, cache, tokens };
      }
      for (let left = count; left > 0; left--) {
        let output!: NdArray[];
        for (let past; (past = cache.length) < tokens.length;) {
          if (options.signal?.aborted) return;
          output = await stepper.step(
            cache,
            tokens.slice(past, past + stepper.chunk(past)),
            tokens,
          );
        }
        const token = stepper.choose(output, tokens);
        if ([stop].flat().includes(token)) return void (reason = "stop");
        tokens.push(token);
        yield token;
      }
      reason = count === maxTokens ? "maxTokens" : "context";
    } catch (error) {
      [reason, keepsCache] = ["error", false]; // a step may have been left half done
      throw error;
    } finally {
      stream.finishReason = reason;
      stepper?.close();
      if (!keepsCache) cache?.close();
    }
  }

  const stream: Generation = Object.assign(continuation(), { cachedTokens: 0 });
  return stream;
}

/** @internal Takes a token from each of some streams in turn. */
export function inTurn(streams: Generation[]): BatchGeneration {
  const finishReasons = streams.map((stream) => stream.finishReason);

  async function* pairs(): AsyncGenerator<[number, number], void> {
    try {
      while (finishReasons.includes(undefined)) {
        for (const [number, stream] of streams.entries()) {
          const { done, value } = await stream.next();
          finishReasons[number] = stream.finishReason;
          if (!done) yield [number, value];
        }
      }
    } finally {
      for (const [number, stream] of streams.entries()) {
        await stream.return();
        finishReasons[number] = stream.finishReason ?? "cancelled";
      }
    }
  }

  return Object.assign(pairs(), { finishReasons });
}
