// Hugging Face's tokenizers, for the notebooks. Its Python package has no wheel for Pyodide.

import { Tokenizer } from "@huggingface/tokenizers";
import { downloadJson } from "./download.js";

/** Returns the tokenizer of the model in a folder, given as a URL. */
export async function loadTokenizer(folder: string): Promise<Tokenizer> {
  const read = (name: string) => downloadJson(`${folder}/${name}.json`);
  const [tokenizer, config] = await Promise.all([read("tokenizer"), read("tokenizer_config")]);
  return new Tokenizer(tokenizer, config);
}
