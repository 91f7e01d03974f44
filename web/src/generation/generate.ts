// Drives a language model, token by token, with its key-value cache on the GPU.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import { KeyValueCache } from "./cache.js";
import { checkedPrompt, type GenerateOptions } from "./options.js";
import type { Stepper, Submitted } from "./stepper.js";

export type FinishReason = "stop" | "maxTokens" | "context" | "cancelled" | "error";

/** A stream of token ids. The GPU works at most one token ahead of its reader. */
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
    const differs = (token: number, index: number) =>
      token !== earlier.tokens[index] || index === tokens.length - 1;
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
  const { maxTokens = 256, stop = [], conversation } = options;

  async function* continuation(): AsyncGenerator<number, void> {
    let [reason, keepsCache]: [FinishReason, boolean] = ["cancelled", false];
    let stepper: Stepper | undefined, cache: KeyValueCache | undefined;
    let ahead: Promise<Submitted> | undefined;
    let read = 0; // the length of the cache without the step ahead
    try {
      const given = checkedPrompt(prompt, options);
      stepper = new StepperClass(executor, options);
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
      cache.prepareFor(tokens.length);
      stream.cachedTokens = cache.length;
      if (conversation && (keepsCache = !options.feeds)) {
        conversation.latest = { stream, executor: stepper.executor, cache, tokens };
      }
      // A step leaves its token on the GPU, so the next is submitted before that token is read.
      // A state of a fixed size could not be taken back from a step that is dropped.
      const mayRunAhead = !options.embedder && !(keepsCache && stepper.decoder.states.length);
      for (let index = 0; index < count; index++) {
        if (options.signal?.aborted) return;
        let step = await ahead;
        ahead = undefined;
        if (!step) cache.prepareFor(tokens.length);
        while (!step || cache.length < tokens.length) {
          await step?.done;
          if (options.signal?.aborted) return;
          step = await stepper.submit(cache, tokens, index);
        }
        read = cache.length;
        // A first token is not kept waiting while the step for the second is compiled.
        const isBetween = index > 0 && index < count - 1 && cache.suits(tokens.length + 1);
        if (mayRunAhead && step.keepsToken && isBetween) {
          ahead = stepper.submit(cache, tokens, index + 1);
          await ahead.catch(() => {}); // a failure is the next token's
        }
        const token = await step.token();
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
      if (ahead) cache!.length = read;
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
