// The steps of ONNX models, which can do more than an export's: they take an encoder, a split
// decoder and further inputs.

import { InputError } from "../errors.js";
import type { Executor } from "../executor/executor.js";
import type { Replayer } from "../executor/replayer.js";
import { integers, type NdArray, type Values } from "../executor/values.js";
import { checkDevice, checkedValue } from "../feeds.js";
import type { Decoder, ValueInfo } from "../models/model.js";
import type { Inputs, Session } from "../session.js";
import { Tensor } from "../tensor.js";
import { EMBEDDED } from "./choosing.js";
import type { GenerateOptions } from "./options.js";
import { Stepper } from "./stepper.js";

const [STATE, STATE_MASK] = ["encoder_hidden_states", "encoder_attention_mask"];
const EMBEDS = "inputs_embeds";

const ones = ([rows = 1, length = 1]: readonly number[]) =>
  new Tensor("int64", new BigInt64Array(rows * length).fill(1n), [rows, length]);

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
  #embeds?: NdArray; // of the prompt
  #embedded?: Tensor; // of the latest step
  readonly #toFree: { destroy(): void }[] = [];

  constructor(executor: Executor, options: GenerateOptions) {
    super(options.withPast?.executor ?? executor, options);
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
    const embedded = (this.#embeds?.shape[1] ?? 0) - past; // a step takes these or tokens, not both
    const most = embedded > 0 ? embedded : Infinity;
    // Optimum traces later steps for one token each.
    if (this.options.withPast || this.decoder.cross.length) return past ? 1 : most;
    return Math.min(this.decoder.chunk, most);
  }

  override close(): void {
    this.#embedded?.dispose();
    for (const used of this.#toFree.splice(0)) used.destroy();
  }

  protected override executorAfter(past: number): Executor {
    return past ? this.executor : this.#starter;
  }

  protected override async furtherInputs(tokens: number[], past: number): Promise<Values> {
    const shared = (this.#shared ??= await this.#sharedInputs());
    const embeds = await this.#embed(tokens, past);
    return embeds ? new Map([...shared, [EMBEDS, embeds]]) : shared;
  }

  protected override keep(cross: NdArray[], replayer?: Replayer): void {
    cross.forEach((array, index) => {
      const own = kept(array, replayer);
      this.#shared!.set(this.decoder.cross[index]!.name, own);
      if (own.buffer) this.#toFree.push(own.buffer);
    });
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
    if (!this.decoder.canContinue) {
      refuse("this decoder takes no cache. Pass the one that does as withPast.");
    }
    if (!this.#first.canStart) {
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
    return new Map([
      ...names.map((name) => [name, this.#checked(name, given[name]!)] as const),
      ...this.decoder.cross.map(
        ({ name, type, heads, width }) => [name, integers(type, [1, heads, 0, width], [])] as const,
      ),
    ]);
  }

  /** Returns the embeddings of the tokens that follow `past` others, if the decoder takes them. */
  async #embed(tokens: number[], past: number): Promise<NdArray | void> {
    const [{ embedder }, whole] = [this.options, this.#embeds];
    if (whole && past < whole.shape[1]!) {
      const size = whole.bytes!.length / whole.shape[1]!;
      const bytes = whole.bytes!.subarray(past * size, (past + tokens.length) * size);
      return { type: whole.type, shape: whole.shape.with(1, tokens.length), bytes };
    }
    if (!embedder) return;
    const ids = new Tensor("int64", tokens, [1, tokens.length]);
    this.#embedded?.dispose();
    this.#embedded = await firstOutput(embedder, { [embedder.inputNames[0]!]: ids });
    return this.#checked(EMBEDS, this.#embedded);
  }
}
