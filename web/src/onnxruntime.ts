// The rest of onnxruntime-common's names, so that code written for it compiles and loads.

import { UnsupportedError } from "./errors.js";
import type { Tensor, TensorType } from "./tensor.js";

export type TypedTensor<T extends TensorType> = Tensor<T>;
export type OnnxValue = Tensor;

/** Throws: pyweb has its one backend. */
export function registerBackend(..._unused: unknown[]): never {
  throw new UnsupportedError("pyweb takes no other backend.");
}

export const LoraAdapter = {
  /** Throws: export a model with its adapter instead. */
  async create(..._unused: unknown[]): Promise<never> {
    throw new UnsupportedError("pyweb loads no LoRA adapters. Merge the adapter into the model.");
  },
};

const nothing = (..._unused: unknown[]): void => {};
export {
  nothing as TRACE,
  nothing as TRACE_EVENT_BEGIN,
  nothing as TRACE_EVENT_END,
  nothing as TRACE_FUNC_BEGIN,
  nothing as TRACE_FUNC_END,
};
