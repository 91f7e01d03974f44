// What is particular to a version 1 export. An export's script loads this with generation.

import type { StoredPlan, ValueType } from "../executor/schema.js";
import { integers, product, type Values } from "../executor/values.js";
import type { Decoder, Step, ValueInfo } from "./model.js";
import { isManifest, type Manifest, type Version1Decoder } from "./wire.js";

/** Returns whether a manifest's parts fit together. It has no hash to tell. */
export function isWhole(manifest: Manifest): boolean {
  if (!isManifest(manifest)) return false;
  const { inputs, ranges, plans, shards } = manifest;
  const ends = new Map<string, number>();
  for (let { size, parts } of shards) {
    for (const [name, offset, length] of parts) {
      if (offset !== (ends.get(name) ?? 0)) return false;
      ends.set(name, offset + length);
      size -= length;
    }
    if (size) return false;
  }
  const isInput = ([name]: [string, unknown]) => inputs.some((x) => x.name === name);
  return (
    ranges.every(({ places }) => places.every(isInput)) && !!plans.hardware && !!plans.software
  );
}

/** Returns whether each entry has plans, which take only what the manifest declares. */
export function fits({ entry, inputs, decoder }: Manifest, plans: readonly StoredPlan[]): boolean {
  const declared = new Map<string, Pick<ValueInfo, "name" | "type">[]>([[entry, inputs]]);
  if (decoder && !("steps" in decoder)) {
    const length = { name: decoder.length, type: "uint8" };
    const values = [...decoder.inputs, length, ...decoder.cache, ...decoder.states];
    declared.set(decoder.prompt, values).set(decoder.token, values);
  }
  return [...declared].every(([name, values]) => {
    const taken = plans.filter((plan) => plan.name === name).map((plan) => plan.inputs);
    const isDeclared = ([input, kind]: [string, ValueType]) => {
      const value = values.find((x) => x.name === input);
      return value && (!kind || !("type" in kind) || kind.type === value.type);
    };
    return taken.length && taken.flat().every(isDeclared);
  });
}

/** Returns a decoder with steps. They take masks and positions, and never draw. */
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
