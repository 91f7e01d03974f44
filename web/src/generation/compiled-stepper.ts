// The steps of ONNX models, which can do more than an export's: they take an encoder, a split
// decoder and further inputs, and choose candidates on the GPU.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { Replayer, Wish } from "../executor/replayer.js";
import { bytesOf, element, type NdArray, padded, type Values } from "../executor/values.js";
import { checkDevice, checkedValue } from "../feeds.js";
import type { Decoder, ValueInfo } from "../models/model.js";
import type { Inputs, Session } from "../session.js";
import { Tensor } from "../tensor.js";
import type { KeyValueCache } from "./cache.js";
import type { GenerateOptions } from "./options.js";
import { sample, type Sampling } from "./sampling.js";
import { EMBEDDED, floatsOf, onHost, stepFeeds, Stepper } from "./stepper.js";

const [STATE, STATE_MASK] = ["encoder_hidden_states", "encoder_attention_mask"];
const EMBEDS = "inputs_embeds";
const MOST_CANDIDATES = 1024; // for more, sorting on the GPU costs more than reading all logits
const MARKS_AT_ONCE = 4096; // so that the size of a step's input seldom changes

const ones = ([rows = 1, length = 1]: readonly number[]) =>
  new Tensor("int64", new BigInt64Array(rows * length).fill(1n), [rows, length]);

/** Returns an array that is true at each of some tokens. */
function marked(tokens: number[]): NdArray {
  const bytes = new Uint8Array(
    padded(tokens.reduce((a, b) => Math.max(a, b), 0) + 1, MARKS_AT_ONCE),
  );
  for (const token of tokens) bytes[token] = 1;
  return { type: "bool", shape: [1, bytes.length], bytes };
}

/** Runs a model, and leaves the result where it is computed. */
async function firstOutput(session: Session, feeds: Inputs): Promise<Tensor> {
  const name = session.outputNames[0]!;
  return (await session.run(feeds, [name], { keepsOnGpu: true }))[name]!;
}

/** Returns an array that outlives its run. */
function kept(array: NdArray, replayer?: Replayer): NdArray {
  if (!replayer) return array;
  const own = replayer.leased.includes(array.buffer!) ? array : replayer.copy(array);
  replayer.memory.giveAway(own.buffer!);
  return own;
}

export class CompiledStepper extends Stepper {
  readonly #starter: Executor; // of the first step
  #first!: Decoder;
  #shared?: Values;
  #embeds?: NdArray;
  readonly #toFree: { destroy(): void }[] = [];

  constructor(executor: Executor, options: GenerateOptions, sampling: Sampling) {
    super(options.withPast?.executor ?? executor, options, sampling);
    this.#starter = executor;
  }

  override async open(prompt: number[]): Promise<number[]> {
    this.#first = await this.#starter.enqueue((_, model) => model.decoder());
    await super.open(prompt);
    const given = this.options.feeds?.[EMBEDS] as Tensor | undefined;
    if (!given) return prompt;
    this.#embeds = this.#checked(EMBEDS, new Tensor(given.type, await given.getData(), given.dims));
    if (!prompt.length) return Array(given.dims[1]).fill(EMBEDDED);
    if (prompt.length === given.dims[1]) return prompt;
    throw new InputError(
      `the prompt has ${prompt.length} tokens, but ${EMBEDS} is [${given.dims}].`,
    );
  }

  override chunk(past: number): number {
    // Optimum traces later steps for one token each.
    if (this.options.withPast || this.decoder.cross?.length) return past ? 1 : Infinity;
    return this.decoder.chunk;
  }

  override async step(cache: KeyValueCache, tokens: number[], all: number[]): Promise<NdArray[]> {
    const shared = (this.#shared ??= await this.#sharedInputs());
    const [isFirst, count] = [!cache.length, this.#candidates];
    const executor = isFirst ? this.#starter : this.executor;
    if (!executor.model.python) return super.step(cache, tokens, all);
    const embedded = await this.#embed(tokens, cache.length);
    const { repetitionPenalty: penalty = 1 } = this.options;
    const isPenalized = count > 0 && penalty !== 1;
    const stepping = executor.enqueue(async (run, model, replayer) => {
      const decoder = await model.decoder();
      const { extras = [], cross = [], lacksPasts } = decoder;
      const givesCross = isFirst && cross.length > 0;
      const kind = { isOneToken: tokens.length === 1, givesCross, count, isPenalized };
      const [name, seenName, penaltyName] = await model.python!.step(kind);
      const feeds = stepFeeds(decoder, tokens, cache.length);
      for (const [key, array] of cache.withRoom(tokens.length)) feeds.set(key, array);
      for (const { name: key } of extras) feeds.set(key, shared.get(key) ?? embedded!.array);
      for (const { past, type, shape } of lacksPasts ? [] : cross) {
        feeds.set(past, shared.get(past) ?? { type, shape, bytes: new Uint8Array() });
      }
      if (isPenalized) {
        feeds.set(seenName!, marked(all));
        feeds.set(penaltyName!, {
          type: "float32",
          shape: [1],
          bytes: bytesOf(Float32Array.of(penalty)),
        });
      }
      const wishes: Wish[] = count ? ["host", "host"] : this.wishes;
      const outputs = (await run.call(name!, feeds, wishes)) as NdArray[];
      outputs.splice(2).forEach((array, place) => {
        const own = kept(array, replayer);
        shared.set(cross[place]!.past, own);
        if (own.buffer) this.#toFree.push(own.buffer);
      });
      cache.length += tokens.length;
      return onHost(
        outputs.filter((_, place) => wishes[place] === "host"),
        replayer,
      );
    });
    return stepping.finally(() => embedded?.tensor?.dispose());
  }

  override choose(outputs: NdArray[], tokens: number[]): number {
    if (!this.#candidates) return super.choose(outputs, tokens);
    return Number(element(outputs[1]!, sample(floatsOf(outputs[0]!), this.sampling)));
  }

  override close(): void {
    for (const used of this.#toFree.splice(0)) used.destroy();
  }

  /** How many candidates the GPU chooses, or 0 if it gives one token or all logits. */
  get #candidates(): number {
    const [{ topK }, { model, replayer }] = [this.sampling, this.executor];
    const canChoose = model.python && replayer && !this.options.processLogits;
    return canChoose && this.wishes[1] === "host" && topK <= MOST_CANDIDATES ? topK : 0;
  }

  /** Refuses models that do not belong together, and feeds that do not suit them. */
  protected override check(): void {
    const { feeds = {}, encoder, embedder } = this.options;
    const refuse = (message: string) => {
      throw new InputError(message);
    };
    const executors = [this.#starter, this.executor, encoder?.executor, embedder?.executor];
    if (new Set(executors.flatMap((x) => (x ? [x.replayer?.device] : []))).size > 1) {
      refuse("the sessions are on different devices.");
    }
    if (this.decoder.lacksPasts) {
      refuse("this decoder takes no cache. Pass the one that does as withPast.");
    }
    if (this.#first.cross?.length && !this.#first.givesCross) {
      refuse(
        "this decoder cannot take the first step. Pass it as withPast, beside the one without a past.",
      );
    }
    const layout = ({ cache, states, cross }: Decoder) => JSON.stringify([cache, states, cross]);
    if (layout(this.#first) !== layout(this.decoder)) {
      refuse("the decoder and withPast have different caches.");
    }
    const needed = this.#extras.map(({ name }) => name);
    if (needed.includes(EMBEDS) && !embedder) {
      refuse(`the decoder takes ${EMBEDS}. Pass the model that computes them as embedder.`);
    }
    if (encoder && !needed.includes(STATE))
      refuse(`the decoder takes no ${STATE}, and so needs no encoder.`);
    const known = [...needed, ...(encoder?.inputNames ?? [])];
    const unknown = Object.keys(feeds).filter((name) => !known.includes(name));
    if (unknown.length) refuse(`feeds has [${unknown}], but only [${known}] can be fed.`);
    const supplied = [
      ...Object.keys(feeds),
      EMBEDS,
      STATE_MASK,
      "attention_mask",
      encoder && STATE,
    ];
    const missing = known.filter((name) => !supplied.includes(name));
    if (missing.length) refuse(`generate needs [${missing}]. Pass feeds, or an encoder.`);
  }

  get #extras(): ValueInfo[] {
    const all = [this.#first, this.decoder].flatMap(({ extras = [] }) => extras);
    return [...new Map(all.map((value) => [value.name, value])).values()];
  }

  #checked(name: string, tensor: Tensor): NdArray {
    const device = this.executor.replayer?.device;
    if (tensor.onGpu) checkDevice(`input "${name}"`, tensor, tensor.onGpu, device);
    return checkedValue(
      this.#extras.find((value) => value.name === name)!,
      tensor,
    ) as NdArray;
  }

  /** Runs the encoder, and returns the inputs that all steps share. */
  async #sharedInputs(): Promise<Values> {
    const { feeds, encoder } = this.options;
    const given = { ...feeds } as Record<string, Tensor>;
    if (encoder) {
      const names = encoder.inputNames;
      if (names.includes("attention_mask")) {
        given[STATE_MASK] ??= given.attention_mask ??= ones(given[names[0]!]!.dims);
      }
      const state = await firstOutput(
        encoder,
        Object.fromEntries(names.map((x) => [x, given[x]!])),
      );
      this.#toFree.push({ destroy: () => state.dispose() });
      given[STATE] = state;
    }
    if (given[STATE]) given[STATE_MASK] ??= ones(given[STATE].dims);
    const names = this.#extras.map(({ name }) => name).filter((name) => name !== EMBEDS);
    return new Map(names.map((name) => [name, this.#checked(name, given[name]!)]));
  }

  /** Returns the embeddings of the tokens that follow `past` others, if the decoder takes them. */
  async #embed(
    tokens: number[],
    past: number,
  ): Promise<{ array: NdArray; tensor?: Tensor } | void> {
    const [{ embedder }, whole] = [this.options, this.#embeds];
    if (whole && past < whole.shape[1]!) {
      const size = whole.bytes!.length / whole.shape[1]!;
      const bytes = whole.bytes!.subarray(past * size, (past + tokens.length) * size);
      return { array: { type: whole.type, shape: whole.shape.with(1, tokens.length), bytes } };
    }
    if (!embedder) return;
    const ids = new Tensor("int64", tokens, [1, tokens.length]);
    const tensor = await firstOutput(embedder, { [embedder.inputNames[0]!]: ids });
    return { array: this.#checked(EMBEDS, tensor), tensor };
  }
}
