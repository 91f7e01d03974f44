export { env, type Env, type KernelTime, type RuntimeFiles } from "./env.js";
export * from "./errors.js";
export { InferenceSession } from "./full.js";
export {
  type BatchGeneration,
  Conversation,
  type FinishReason,
  type Generation,
} from "./generation/generate.js";
export type { GenerateOptions } from "./generation/options.js";
export type { FromImageOptions, ImageFormat, ToImageOptions } from "./images.js";
export * from "./onnxruntime.js";
export type { RunOptions, SessionOptions } from "./options.js";
export type { Stats, ValueMetadata } from "./session.js";
export { Tensor, type TensorData, type TensorType } from "./tensor.js";
