// Starts each page: checks for WebGPU, and shows the progress of loading a model.

import { env, type InferenceSession } from "../src/index.js";
import { byId, say } from "./dom.js";
import { keepWhatIsUsed } from "./saving.js";

const NO_WEBGPU =
  "This browser offers no WebGPU here. Use a current Chrome, Edge, Safari or Firefox, over https " +
  "or on localhost. On Linux, Chromium may need the flag --enable-unsafe-webgpu.";
const progress = byId<HTMLProgressElement>("progress");
const saving = keepWhatIsUsed().catch((error) => console.warn(`no offline copy: ${error}`));

export function onProgress(_: string, loaded: number, total?: number): void {
  if (progress.hidden) return; // another part of the page has failed, and its error stays
  const [done, all] = [loaded, total ?? 0].map((bytes) => Math.round(bytes / 1e6));
  say("status", `Downloading the model: ${done}${total ? ` of ${all}` : ""} MB`);
  if (total) progress.value = loaded / total;
}

export function showRunning(model: string, session: InferenceSession): void {
  const { name, isSoftware } = session.adapter!;
  const caveat = ". It is a software adapter: results are right, but a real GPU is far faster.";
  say("status", `Running ${model} on ${name}${isSoftware ? caveat : "."}`);
}

function disableAll(): void {
  const main = document.querySelector("main")!;
  main.inert = true;
  for (const control of main.querySelectorAll("input, textarea, button, select")) {
    control.setAttribute("disabled", "");
  }
}

/** Shows the progress bar while `work` runs, and its error if it fails. */
export async function loading(work: () => Promise<void>): Promise<void> {
  progress.hidden = false;
  progress.removeAttribute("value");
  try {
    if (!(await navigator.gpu?.requestAdapter())) {
      disableAll();
      throw new Error(NO_WEBGPU);
    }
    env.runtime = "runtime/";
    await saving;
    await work();
  } catch (error) {
    say("status", error);
  }
  progress.hidden = true;
}
