// The worker's entry point. It answers one call at a time, and reports downloads on the way.

import type { RuntimeFiles } from "../env.js";
import { buffersIn, type Call, pythonOnThisThread } from "./python.js";

// pyweb never blocks here, and with stack switching Chromium's garbage collector can crash the tab.
for (const name of ["Suspending", "promising"]) Reflect.deleteProperty(WebAssembly, name);

let runtime: string | RuntimeFiles;
const call = pythonOnThisThread(() => runtime);

self.addEventListener(
  "message",
  async ({ data }: MessageEvent<Call & { runtime?: typeof runtime }>) => {
    runtime = data.runtime ?? runtime;
    const answer = await call(data, (...progress) => self.postMessage({ progress }));
    self.postMessage({ answer }, { transfer: buffersIn(answer) });
  },
);
