// The streams of `generate`. The code that fills them is loaded when it is first needed.

import { ModelError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { KeyValueCache } from "./cache.js";
import type { GenerateOptions } from "./options.js";
import type { Stepper } from "./stepper.js";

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
    (await this.endLatest())?.cache.close();
  }

  /** @internal Ends the latest stream, and hands over what it has left. */
  async endLatest() {
    const { latest } = this;
    this.latest = undefined;
    await latest?.stream.return();
    return latest;
  }
}

/** @internal Returns the code that only generation needs. An export's script fetches it. */
export async function loadGeneration() {
  try {
    return await import("./on-demand.js");
  } catch (cause) {
    throw new ModelError("pyweb.generation.js cannot be loaded from beside pyweb.js.", { cause });
  }
}

/** @internal */
export function generateTokens(
  StepperClass: typeof Stepper | undefined,
  executor: Executor,
  prompt: Iterable<number | bigint>,
  options: GenerateOptions,
): Generation {
  async function* continuation(): AsyncGenerator<number, void> {
    const { tokensOf, Stepper } = await loadGeneration().catch((error) => {
      stream.finishReason = "error";
      throw error;
    });
    yield* tokensOf(stream, StepperClass ?? Stepper, executor, prompt, options);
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
