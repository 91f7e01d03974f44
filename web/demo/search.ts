// Ranks lines of text by their similarity to a query, with MiniLM.

import type { Tokenizer } from "@huggingface/tokenizers";
import { type InferenceSession, Tensor } from "../src/index.js";
import { bar, byId, say } from "./dom.js";

const MAX_TOKENS = 256; // MiniLM was trained on no longer texts

/** Returns the mean of the tokens' vectors, scaled to length 1. */
async function embed(session: InferenceSession, ids: number[]): Promise<number[]> {
  const row = (values: number[]) => new Tensor("int64", values, [1, ids.length]);
  const outputs = await session.run({
    input_ids: row(ids),
    attention_mask: row(ids.map(() => 1)),
    token_type_ids: row(ids.map(() => 0)),
  });
  const { data, dims } = outputs.last_hidden_state as Tensor<"float32">;
  const sum = Array.from({ length: dims[2]! }, () => 0);
  data.forEach((value, index) => (sum[index % sum.length]! += value));
  const norm = Math.hypot(...sum);
  return sum.map((value) => value / norm);
}

export function startSearch(session: InferenceSession, tokenizer: Tokenizer): void {
  const query = byId<HTMLInputElement>("query");
  const lines = byId<HTMLTextAreaElement>("lines");
  let vectors = new Map<string, number[]>();
  let busy = false;

  async function rank(asked: string, texts: string[]): Promise<void> {
    const start = performance.now();
    const known = vectors; // only the vectors that are still in use are kept
    vectors = new Map();
    for (const text of [asked, ...texts]) {
      const ids = () => tokenizer.encode(text).ids.slice(0, MAX_TOKENS);
      vectors.set(text, known.get(text) ?? (await embed(session, ids())));
    }
    const target = vectors.get(asked)!;
    const scored = texts.map((text) => ({
      text,
      score: vectors.get(text)!.reduce((sum, value, index) => sum + value * target[index]!, 0),
    }));
    scored.sort((a, b) => b.score - a.score);
    byId("ranking").replaceChildren(
      ...scored.map(({ text, score }) => bar(text, score.toFixed(2), score)),
    );
    say("searched", `Cosine similarity by MiniLM, in ${Math.round(performance.now() - start)} ms.`);
  }

  // What is typed during a run is taken up when it ends, so keystrokes never pile up.
  async function update(): Promise<void> {
    if (busy) return;
    busy = true;
    const [asked, text] = [query.value, lines.value];
    if (!vectors.size) say("searched", "Compiling shaders…");
    const texts = text.split("\n").map((line) => line.trim());
    await rank(asked, texts.filter(Boolean)).catch((error) => say("searched", error));
    busy = false;
    if (asked !== query.value || text !== lines.value) await update();
  }

  byId("search").addEventListener("input", update);
  void update();
}
