// Opens a GGUF file or a folder: its graph, its tokenizer, its chat template and its limits.

import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";
import { type GenerateOptions, InferenceSession } from "../src/index.js";
import { toUrlOrBlob } from "../src/options.js";
import { Handle, toWorker } from "../src/models/channel.js";
import { download } from "./download.js";
import { filesBeside, modelsIn } from "./files.js";
import { onProgress } from "./start.js";

export type Folder = ReadonlyMap<string, File | string>; // files, or their URLs, by their paths
export interface Message {
  role: "user" | "assistant";
  content: string;
}
export type LanguageModel = Awaited<ReturnType<typeof openModel>>;

const isGguf = (path: string) => /\.gguf$/i.test(path);

/** Returns the paths of a folder's ONNX and GGUF files. A split one is opened by its first part. */
export function languageModelsIn(folder: Folder): string[] {
  const isLaterPart = (path: string) => /-(?!00001)\d{5}-of-\d{5}\./.test(path);
  const ggufs = [...folder.keys()].filter((path) => isGguf(path) && !isLaterPart(path));
  return [...modelsIn(folder), ...ggufs.sort()];
}

/** Returns the JSON files that a folder would have for a GGUF's tokenizer, by their names. */
async function filesWithin(gguf: File | string): Promise<Record<string, unknown>> {
  const request = { model: toUrlOrBlob(gguf) };
  return JSON.parse(await new Handle(toWorker).call("tokenizer", request, onProgress));
}

/** Returns the file of a name that is beside a model, or else in the nearest folder above it. */
function nearest(folder: Folder, model: string, name: string): File | string | undefined {
  const parts = model.split("/");
  const paths = parts.map((_, depth) => [...parts.slice(0, depth), name].join("/"));
  return folder.get(paths.findLast((path) => folder.has(path)) ?? name);
}

/** Returns what `parse` makes of a file, and names the file if that fails. */
async function parsed<T>(name: string, parse: () => T | Promise<T>): Promise<T> {
  try {
    return await parse();
  } catch (error) {
    throw new Error(`${name} is damaged: ${(error as Error).message}`);
  }
}

/** Opens the model at a path of the folder. It fails unless that can generate. */
export async function openModel(folder: Folder, path: string) {
  const within = isGguf(path) ? await filesWithin(folder.get(path)!) : undefined;
  async function readText(name: string): Promise<string | undefined> {
    if (within) return JSON.stringify(within[name]);
    const file = nearest(folder, path, name);
    return typeof file === "string" ? download(file, (response) => response.text()) : file?.text();
  }
  async function readJson(name: string) {
    const text = await readText(`${name}.json`);
    return parsed(`${name}.json`, () => JSON.parse(text ?? "{}") ?? {});
  }

  if (!within && !nearest(folder, path, "tokenizer.json"))
    throw new Error("tokenizer.json is missing.");
  const [tokenizerJson, tokenizerConfig, config, generation, genai] = await Promise.all(
    ["tokenizer", "tokenizer_config", "config", "generation_config", "genai_config"].map(readJson),
  );
  const tokenizer = await parsed(
    "tokenizer.json",
    () => new Tokenizer(tokenizerJson, tokenizerConfig),
  );
  let source = (await readText("chat_template.jinja")) ?? tokenizerConfig.chat_template;
  if (Array.isArray(source)) source = source.find((x) => x.name === "default")?.template;
  if (typeof source !== "string") {
    throw new Error(
      within
        ? `${path} has no chat template.`
        : "chat_template.jinja is missing, and tokenizer_config.json has no chat_template.",
    );
  }
  const template = await parsed("The chat template", () => new Template(source));
  const [bos_token, eos_token] = [tokenizerConfig.bos_token, tokenizerConfig.eos_token].map(
    (x) => x?.content ?? x,
  );
  const endTokens = [config, generation, genai.model].flatMap((x) => x?.eos_token_id);
  const stop = [...endTokens, tokenizer.token_to_id(eos_token)].filter(Number.isInteger);
  const context = genai.model?.context_length ?? config.max_position_embeddings;

  const session = await InferenceSession.create(folder.get(path)!, {
    executionProviders: ["webgpu"],
    externalData: filesBeside(path, folder),
    onProgress,
  });
  try {
    await session.generate([0], { maxTokens: 0 }).next();
  } catch (error) {
    await session.release();
    throw new Error(`${path}: ${(error as Error).message}`);
  }

  /** Returns the stream of an answer, or of the rest of one that has `begun`. */
  function answer(messages: Message[], begun: number[], options: GenerateOptions) {
    const prompt = template.render({ messages, add_generation_prompt: true, bos_token, eos_token });
    const { ids } = tokenizer.encode(prompt, { add_special_tokens: false });
    return session.generate([...ids, ...begun], { stop, context, ...options });
  }

  const decode = (tokens: number[]) => tokenizer.decode(tokens, { skip_special_tokens: true });
  return { session, answer, decode };
}
