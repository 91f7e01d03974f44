import { InputError } from "../errors.js";
import type { Inputs, Session } from "../session.js";
import type { Conversation } from "./generate.js";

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
  /** Above 1, it makes the tokens of the prompt and of the answer less likely. */
  repetitionPenalty?: number;
  /** May change the logits, or return others, before each choice. */
  processLogits?: (tokens: number[], logits: Float32Array) => Float32Array | void;
  /** The most tokens that the model takes, if it has no table of positions to tell it. */
  context?: number;
  /** Ends the stream after the token that is being computed. So does leaving the loop. */
  signal?: AbortSignal;
  /** Keeps the cache for the next call. */
  conversation?: Conversation;
  /** ONNX: further inputs of the decoder, and those of the encoder. */
  feeds?: Inputs;
  /** ONNX: the model that computes `encoder_hidden_states`. */
  encoder?: Session;
  /** ONNX: the second half of a split decoder. */
  withPast?: Session;
  /** ONNX: the model that turns tokens into `inputs_embeds`. */
  embedder?: Session;
}

const isCount = (x: number) => Number.isSafeInteger(x) && x >= 0;
const isToken = (x: number) => isCount(x) && x < 2 ** 31;
const isObject = (x: unknown) => typeof x === "object";
const CHECKS: Record<keyof GenerateOptions, (value: any) => boolean> = {
  maxTokens: isCount,
  stop: (x) => [x].flat().every(isCount),
  temperature: (x) => isFinite(x) && x >= 0,
  topK: isCount,
  topP: (x) => x > 0 && x <= 1,
  seed: isCount,
  repetitionPenalty: (x) => isFinite(x) && x > 0,
  processLogits: (x) => typeof x === "function",
  context: isCount,
  signal: isObject,
  conversation: isObject,
  feeds: isObject,
  encoder: isObject,
  withPast: isObject,
  embedder: isObject,
};

/** @internal Checks the options, and returns the prompt as numbers. */
export function checkedPrompt(prompt: Iterable<number | bigint>, options: GenerateOptions) {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !CHECKS[name as keyof GenerateOptions]?.(value)) {
      throw new InputError(`generate takes no ${name} of ${value}.`);
    }
  }
  const tokens = Array.from(prompt, Number);
  if (!(tokens.length || options.feeds?.inputs_embeds) || !tokens.every(isToken)) {
    throw new InputError("the prompt must be a list of token ids, with at least one in it.");
  }
  return tokens;
}
