// What a bundler puts in place of onnxruntime-web, for a library that cannot be changed.

import { env } from "./dist/index.js";

env.float16Array = "Float16Array" in globalThis;
env.preferWebGpu = true;

export * from "./dist/index.js";
export { default } from "./dist/index.js";
