// The Node half of node.py. It reads a function and its argument from each line of its input, and
// writes the result as a line. WebGPU comes from Dawn, as `navigator.gpu`.

import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";
import { create } from "webgpu";

let gpu = create([]);
if (!(await gpu.requestAdapter())) {
  // Dawn refuses old versions of lavapipe, so it gets Chromium's software adapter.
  process.env.VK_ICD_FILENAMES = "/usr/lib/chromium/vk_swiftshader_icd.json";
  gpu = create([]);
}
Object.defineProperty(globalThis, "navigator", { value: { gpu } });

/** Returns the items of an asynchronous iterable. Node 20 lacks `Array.fromAsync`. */
globalThis.collect = async (stream) => {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
};

const answers = createWriteStream("", { fd: Number(process.argv[2]) });
for await (const line of createInterface({ input: process.stdin })) {
  const [script, argument] = JSON.parse(line);
  let answer;
  try {
    const module = await import(
      `data:text/javascript,export default ${encodeURIComponent(script)}`
    );
    answer = { result: (await module.default(argument)) ?? null };
  } catch (error) {
    answer = { error: error.stack };
  }
  answers.write(`${JSON.stringify(answer)}\n`);
}
process.exit(); // Dawn keeps Node alive
