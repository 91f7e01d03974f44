// The decoder of a version 1 export. Its steps take masks and positions, and never draw.

import { integers, product, type Values } from "../executor/values.js";
import type { Decoder, Step } from "./model.js";
import type { Version1Decoder } from "./wire.js";

export function upgraded(decoder: Version1Decoder): Decoder & { steps: Step[] } {
  function olderFeeds(tokens: number[], past: number): Values {
    const count = tokens.length;
    const position = (index: number) => past + (index % count);
    const feeds: Values = new Map([[decoder.length, integers("uint8", [past, 0], [])]]);
    for (const { name, type, shape } of decoder.inputs) {
      // Qwen has positions in time, height and width.
      const axes = shape?.length === 3 ? [typeof shape[0] === "number" ? shape[0] : 3] : [];
      const known: Record<string, [number[], (index: number) => number]> = {
        input_ids: [[1, count], (index) => tokens[index]!],
        attention_mask: [[1, past + count], () => 1],
        position_ids: [[...axes, 1, count], position],
        cache_position: [[count], position],
        use_cache_branch: [[1], () => Number(past > 0)],
      };
      const [sizes, at] = known[name]!;
      const elements = Array.from({ length: product(sizes) }, (_, index) => at(index));
      feeds.set(name, integers(type!, sizes, elements));
    }
    return feeds;
  }

  const kind = { candidates: null, givesLogits: true, givesCross: false, olderFeeds };
  const steps = [
    { ...kind, name: decoder.prompt, oneToken: false },
    { ...kind, name: decoder.token, oneToken: true },
  ];
  return { ...decoder, extras: [], cross: [], canStart: true, canContinue: true, steps };
}
