// The demo page: semantic search, and the model inspector.

import { InferenceSession } from "../src/index.js";
import { byId, say } from "./dom.js";
import { startInspector } from "./inspector.js";
import { keepEverything, siteFiles } from "./saving.js";
import { startSearch } from "./search.js";
import { loading, onProgress, showRunning } from "./start.js";
import { loadTokenizer } from "./tokenizers.js";

const MINILM = "models/minilm";

async function offerToSave(): Promise<void> {
  const button = byId<HTMLButtonElement>("save");
  const total = Object.values(await siteFiles()).reduce((a, b) => a + b);
  button.textContent = `Save all of it (${Math.round(total / 1e6)} MB)`;
  button.hidden = false;
  button.addEventListener("click", async () => {
    let done = 0;
    button.disabled = true;
    try {
      await keepEverything((size) =>
        say("saved", `${Math.floor((100 * (done += size)) / total)}%`),
      );
      say("saved", "Every page and model now works offline.");
    } catch (error) {
      say("saved", new Error(`Not all of it was saved. ${(error as Error).message}`));
    }
    button.disabled = false;
  });
}

await loading(async () => {
  startInspector(`${MINILM}/model.onnx`);
  offerToSave().catch((error) => say("saved", error));
  const [session, tokenizer] = await Promise.all([
    InferenceSession.create(`${MINILM}/export/model.json`, { onProgress }),
    loadTokenizer(MINILM),
  ]);
  showRunning("all-MiniLM-L6-v2", session);
  startSearch(session, tokenizer);
});
