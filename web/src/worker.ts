// Answers one call at a time, and reports downloads on the way.

import type { RuntimeFiles } from "./env.js";
import { buffersIn, type Call, python } from "./python.js";

let files: string | RuntimeFiles;
const call = python(() => files);

self.addEventListener(
  "message",
  async ({ data }: MessageEvent<Call & { runtime?: typeof files }>) => {
    files = data.runtime ?? files;
    const answer = await call(data, (...progress) => self.postMessage({ progress }));
    self.postMessage({ answer }, { transfer: buffersIn(answer) });
  },
);
