import { InputError } from "./errors.js";
import { Held } from "./held.js";

export interface GenerateOptions {
  /** The default is 256. */
  maxTokens?: number;
  /** The stream ends before any of these. */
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

const WHOLE = ["maxTokens", "topK", "seed", "context"];
const KNOWN = [...WHOLE, "temperature", "topP", "stop"];

/** @internal */
export async function* tokensOf(
  session: Held,
  prompt: Iterable<number | bigint>,
  { signal, ...given }: GenerateOptions,
): AsyncGenerator<number, void> {
  const entries = Object.entries(given).filter(([, value]) => value !== undefined);
  const options = entries.map(([name, value]) => {
    const fits = (x: number) => (WHOLE.includes(name) ? Number.isSafeInteger(x) : isFinite(x));
    if (!KNOWN.includes(name) || ![value].flat().every((x) => fits(x) && x >= 0)) {
      throw new InputError(`generate takes no ${name} of ${value}.`);
    }
    return [name.replace(/[A-Z]/, (letter) => `_${letter.toLowerCase()}`), value];
  });
  const request = { prompt: Array.from(prompt, Number), options };
  const stream = new Held(session.channel, await session.call("generate", request));
  try {
    for (;;) {
      const token = signal?.aborted ? undefined : await stream.call<number | undefined>("next");
      if (token === undefined) return;
      yield token;
    }
  } finally {
    await stream.release();
  }
}
