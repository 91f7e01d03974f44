// Draws a token from logits. With a seed, it draws what `pyweb.generate` does in Python.

import { PywebError } from "../errors.js";

const PCG_MULTIPLIER = 0x2360ed051fc65da44385df649fccf645n;

/** Returns the words that NumPy's SeedSequence makes of a seed. */
function seedWords(seed: number): number[] {
  const hasher = (state: number, multiplier: number) => (value: number) => {
    value = Math.imul(value ^ state, (state = Math.imul(state, multiplier)));
    return (value ^ (value >>> 16)) >>> 0;
  };
  const hash = hasher(0x43b0d7e5, 0x931e8875);
  const pool = [seed % 2 ** 32, Math.floor(seed / 2 ** 32), 0, 0].map(hash);
  for (let from = 0; from < 4; from++) {
    for (let to = 0; to < 4; to++) {
      if (to === from) continue;
      const mixed = Math.imul(0xca01f9dd, pool[to]!) - Math.imul(0x4973f715, hash(pool[from]!));
      pool[to] = (mixed ^ (mixed >>> 16)) >>> 0;
    }
  }
  return [...pool, ...pool].map(hasher(0x8b51f9dd, 0x58f38ded));
}

/** Returns NumPy's default generator, PCG64, of numbers from 0 up to 1. */
export function seeded(seed: number): () => number {
  const [a, b, c, d] = new BigUint64Array(Uint32Array.from(seedWords(seed)).buffer);
  const increment = (((c! << 64n) | d!) << 1n) | 1n;
  const step = (x: bigint) => BigInt.asUintN(128, x * PCG_MULTIPLIER + increment);
  let state = step(step(0n) + ((a! << 64n) | b!));
  return () => {
    state = step(state);
    const [folded, shift] = [BigInt.asUintN(64, state ^ (state >> 64n)), state >> 122n];
    const rotated = BigInt.asUintN(64, (folded >> shift) | (folded << (64n - shift)));
    return Number(rotated >> 11n) / 2 ** 53;
  };
}

export interface Sampling {
  temperature: number;
  topK: number;
  topP: number;
}

export const notFinite = () => new PywebError("the logits are not finite.");

/** Draws among the fewest of the `topK` likeliest tokens that together reach `topP`. */
export function sample(logits: Float32Array, sampling: Sampling, uniform: number): number {
  const { temperature, topK, topP } = sampling;
  const greatest = logits.reduce((a, b) => Math.max(a, b));
  if (!isFinite(greatest)) throw notFinite();
  const isRanked = topK > 0 || topP < 1; // otherwise the draw goes in the order of the tokens
  const ranked = isRanked
    ? logits
        .toSorted()
        .reverse()
        .subarray(0, topK || undefined)
    : logits;
  let total = 0;
  const totals = Float64Array.from(
    ranked,
    (x) => (total += Math.exp((x - greatest) / temperature)),
  );
  const firstToReach = (weight: number) =>
    totals.findIndex((x) => x > 0 && x >= Math.min(weight, total));
  const rank = firstToReach(uniform * totals[firstToReach(topP * total)]!);
  if (!isRanked) return rank;
  // Equal logits rank in the order of their tokens.
  let token = -1;
  for (let n = ranked.indexOf(ranked[rank]!); n <= rank; n++)
    token = logits.indexOf(ranked[rank]!, token + 1);
  return token;
}
