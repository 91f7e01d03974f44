// Opens a language model's folder: its graph, its tokenizer, its chat template and its limits.

import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";
import { InferenceSession } from "../src/index.js";
import { onProgress } from "./start.js";

export type Folder = Map<string, File | string>; // files, or their URLs, by name
export interface Message {
  role: "user" | "assistant";
  content: string;
}
export type LanguageModel = Awaited<ReturnType<typeof openFolder>>;

export async function openFolder(folder: Folder) {
  const models = [...folder.keys()].filter((name) => name.endsWith(".onnx"));
  if (models.length !== 1 || !folder.has("tokenizer.json")) {
    throw new Error(`The folder needs tokenizer.json and one .onnx file. It has ${models.length}.`);
  }
  const readText = async (name: string) => {
    const file = folder.get(name);
    return (typeof file === "string" ? await fetch(file) : file)?.text();
  };
  const readJson = async (name: string) => JSON.parse((await readText(`${name}.json`)) ?? "{}");
  const [tokenizerJson, tokenizerConfig, config, generation, genai] = await Promise.all(
    ["tokenizer", "tokenizer_config", "config", "generation_config", "genai_config"].map(readJson),
  );
  const tokenizer = new Tokenizer(tokenizerJson, tokenizerConfig);
  const source = (await readText("chat_template.jinja")) ?? tokenizerConfig.chat_template;
  if (typeof source !== "string") throw new Error("The folder has no chat template.");
  const template = new Template(source);
  const [bos_token, eos_token] = [tokenizerConfig.bos_token, tokenizerConfig.eos_token].map(
    (x) => x?.content ?? x,
  );
  const endTokens = [config, generation, genai.model].flatMap((x) => x?.eos_token_id);
  const stop = [...endTokens, tokenizer.token_to_id(eos_token)].filter(Number.isInteger);
  const context = genai.model?.context_length ?? config.max_position_embeddings;

  const session = await InferenceSession.create(folder.get(models[0]!)!, {
    executionProviders: ["webgpu"],
    externalData: [...folder].map(([path, data]) => ({ path, data })),
    onProgress,
  });

  /** Yields the whole answer so far, since a token may hold only part of a character. */
  async function* answer(messages: Message[], signal: AbortSignal) {
    const prompt = template.render({ messages, add_generation_prompt: true, bos_token, eos_token });
    const { ids } = tokenizer.encode(prompt, { add_special_tokens: false });
    const tokens: number[] = [];
    for await (const token of session.generate(ids, { stop, context, signal })) {
      tokens.push(token);
      yield tokenizer.decode(tokens, { skip_special_tokens: true });
    }
  }

  return { session, answer };
}
