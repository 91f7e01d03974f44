// Drives a language model, token by token, with its key-value cache on the GPU.
// An export has this as a script of its own, `pyweb.generation.js`, which only generation and
// version 1 load.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import { KeyValueCache } from "./cache.js";
import type { FinishReason, Generation } from "./generate.js";
import { checkedPrompt, type GenerateOptions } from "./options.js";
import { Stepper, type Submitted } from "./stepper.js";

export { Stepper };
export * as version1 from "../models/version1.js";

/** Returns a cache for a prompt. It holds what the conversation has read of that already. */
async function cacheFor(stepper: Stepper, tokens: number[], options: GenerateOptions) {
  const { executor, decoder } = stepper;
  const [earlier, device] = [await options.conversation?.endLatest(), executor.replayer?.device];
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

/** Yields the tokens of a stream, and tells it why they have ended. */
export async function* tokensOf(
  stream: Generation,
  StepperClass: typeof Stepper,
  executor: Executor,
  prompt: Iterable<number | bigint>,
  options: GenerateOptions,
): AsyncGenerator<number, void> {
  const { maxTokens = 256, stop = [], conversation } = options;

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
        await ahead.catch(() => {}); // a failure is reported with the next token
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
