import { InputError } from "./errors.js";
import { Held } from "./held.js";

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

/** Checks an option, and returns it under its name in Python. */
function toPythonOption(name: string, value: number | readonly number[]): [string, unknown] {
  const isNumber = INTEGER_OPTIONS.includes(name) ? Number.isSafeInteger : isFinite;
  if (!OPTIONS.includes(name) || ![value].flat().every((x) => isNumber(x) && x >= 0)) {
    throw new InputError(`generate takes no ${name} of ${value}.`);
  }
  return [name.replace(/[A-Z]/, (letter) => `_${letter.toLowerCase()}`), value];
}

/** @internal Starts a generation in Python, and yields its tokens one call at a time. */
export async function* generateTokens(
  session: Held,
  prompt: Iterable<number | bigint>,
  { signal, ...settings }: GenerateOptions,
): AsyncGenerator<number, void> {
  const options = Object.entries(settings)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => toPythonOption(name, value));
  const request = { prompt: Array.from(prompt, Number), options };
  const stream = new Held(session.channel, await session.call("generate", request));
  try {
    while (!signal?.aborted) {
      const token = await stream.call<number | undefined>("next");
      if (token === undefined) return;
      yield token;
    }
  } finally {
    await stream.release();
  }
}
