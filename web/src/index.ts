export { env, type RuntimeFiles } from "./env.js";
export * from "./errors.js";
export type { GenerateOptions } from "./generate.js";
export { InferenceSession, type SessionOptions, type ValueMetadata } from "./session.js";
export { Tensor, type TensorData, type TensorType } from "./tensor.js";
