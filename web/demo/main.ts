// The demo page: semantic search, and the model inspector.

import { InferenceSession } from "../src/index.js";
import { startInspector } from "./inspector.js";
import { loadTokenizer, startSearch } from "./search.js";
import { loading, onProgress, showAdapter } from "./start.js";

const MODEL = "models/minilm/model.onnx";

await loading(async () => {
  startInspector(MODEL);
  const [session, tokenizer] = await Promise.all([
    InferenceSession.create(MODEL, { executionProviders: ["webgpu"], onProgress }),
    loadTokenizer("models/minilm/"),
  ]);
  showAdapter(session);
  startSearch(session, tokenizer);
});
