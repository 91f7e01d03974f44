// Submits the steps of a language model. `pyweb/frontend/decoder.py` states what a step takes.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { Replayer, Wish } from "../executor/replayer.js";
import { bytesOf, element, integers, type NdArray, type Values } from "../executor/values.js";
import { type Decoder, stepInput } from "../models/model.js";
import type { KeyValueCache } from "./cache.js";
import { Chooser } from "./choosing.js";
import type { GenerateOptions } from "./options.js";
import { notFinite } from "./sampling.js";

/** A step that has been submitted. */
export interface Submitted {
  /** Whether the next step can take its token from the GPU, before the host has read it. */
  keepsToken: boolean;
  done?: Promise<void>;
  token(): Promise<number>;
}

/** The steps of a decoder that needs nothing but tokens. */
export class Stepper {
  decoder!: Decoder;
  readonly #chooser: Chooser;

  constructor(
    readonly executor: Executor,
    protected readonly options: GenerateOptions,
  ) {
    this.#chooser = new Chooser(options);
  }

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

  /**
   * Starts a step that appends the next of `tokens` to the cache, and chooses the answer's token at
   * `index`. If the cache has all of them, it appends the one that the last step left on the GPU.
   */
  async submit(cache: KeyValueCache, tokens: number[], index: number): Promise<Submitted> {
    const [past, chooser] = [cache.length, this.#chooser];
    const given = tokens.slice(past, past + this.chunk(past));
    const count = given.length || 1;
    const further = await this.furtherInputs(given, past);
    const executor = this.executorAfter(past);
    return executor.enqueue(async (run, model, replayer) => {
      const step = await model.step({
        oneToken: count === 1,
        givesCross: !past && this.decoder.cross.length > 0,
        ...chooser.wanted(Boolean(replayer)),
      });
      const feeds: Values = new Map([
        ...further,
        ...cache.withRoom(count),
        ...chooser.feeds(step, tokens, index),
        [stepInput("past"), integers("uint8", [past + 1, 0], [])],
        [stepInput("long"), integers("uint8", [Number(cache.isLong), 0], [])],
        ...(step.olderFeeds?.(given, past) ?? []),
      ]);
      const ids = { type: "int32", shape: [1, count], bytes: bytesOf(Int32Array.from(given)) };
      const { buffer } = feeds.get(stepInput("tokens")) as NdArray;
      if (count > 1 || !buffer) feeds.set(stepInput("tokens"), ids);
      else if (given.length) replayer!.device.put(ids, buffer);
      const isChosen = chooser.isChosenBy(step);
      const wishes: Wish[] = step.givesLogits && isChosen ? ["host", "nowhere"] : [];
      let done: Promise<void> | undefined;
      const defer = (reading: Promise<void>) => {
        // The executor must see a failure too, as it starts afresh when memory has run out.
        done = reading.catch((error) => executor.enqueue(() => Promise.reject(error)));
        done.catch(() => {}); // nobody waits for a step that is dropped
      };
      const outputs = (await run.call(step.name, feeds, wishes, defer)) as NdArray[];
      this.keep(outputs.slice(step.givesLogits ? 2 : 1), replayer);
      cache.length += count;
      return {
        keepsToken: count === 1 && isChosen && Boolean(buffer) && !step.olderFeeds,
        done,
        async token() {
          await done;
          if (!isChosen) return chooser.choose(outputs[1]!, tokens, index);
          const token = Number(element(outputs[0]!));
          if (token < 0) throw notFinite();
          return token;
        },
      };
    });
  }

  /** Frees what its steps have shared. */
  close(): void {}

  protected executorAfter(_past: number): Executor {
    return this.executor;
  }

  protected async furtherInputs(_tokens: number[], _past: number): Promise<Values> {
    return new Map();
  }

  /** Takes the cross tensors that the first step gives. */
  protected keep(_cross: NdArray[], _replayer?: Replayer): void {}

  protected check(): void {
    const { feeds, encoder, withPast, embedder } = this.options;
    if (feeds ?? encoder ?? withPast ?? embedder) {
      throw new InputError("an export generates from tokens alone.");
    }
  }
}
