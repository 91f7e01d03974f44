import { env, InferenceSession } from "../src/index.js";
import { byId, say } from "./dom.js";
import { startInspector } from "./inspector.js";
import { loadTokenizer, startSearch } from "./search.js";

const MODEL = "models/minilm/model.onnx";
const NO_WEBGPU =
  "This browser offers no WebGPU here. Use a current Chrome, Edge, Safari or Firefox, over https " +
  "or on localhost. On Linux, Chromium may need the flag --enable-unsafe-webgpu.";
const progress = byId<HTMLProgressElement>("progress");

function onProgress(_: string, loaded: number, total?: number): void {
  const megabytes = (bytes: number) => Math.round(bytes / 1e6);
  say(
    "status",
    `Downloading MiniLM: ${megabytes(loaded)}${total ? ` of ${megabytes(total)}` : ""} MB`,
  );
  if (total) progress.value = loaded / total;
}

async function start(): Promise<void> {
  if (!(await navigator.gpu?.requestAdapter())) {
    document.querySelector("main")!.inert = true;
    throw new Error(NO_WEBGPU);
  }
  env.runtime = "runtime/";
  startInspector(MODEL);
  const [session, tokenizer] = await Promise.all([
    InferenceSession.create(MODEL, { executionProviders: ["webgpu"], onProgress }),
    loadTokenizer("models/minilm/"),
  ]);
  const { name, isSoftware } = session.adapter!;
  const caveat = ". It is a software adapter: results are right, but a real GPU is far faster.";
  say("status", `Running on ${name}${isSoftware ? caveat : "."}`);
  startSearch(session, tokenizer);
}

await start().catch((error) => say("status", error));
progress.hidden = true;
