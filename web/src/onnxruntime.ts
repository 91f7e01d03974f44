// The rest of onnxruntime-common's names, so that code written for it compiles and loads.

import { UnsupportedError } from "./errors.js";
import type { Tensor, TensorType } from "./tensor.js";

export type TypedTensor<T extends TensorType> = Tensor<T>;
export type OnnxValue = Tensor;

/** Throws: pyweb has its one backend. */
export function registerBackend(..._unused: unknown[]): never {
  throw new UnsupportedError("pyweb takes no other backend.");
}

const nothing = (..._unused: unknown[]): void => {};
export {
  nothing as TRACE,
  nothing as TRACE_EVENT_BEGIN,
  nothing as TRACE_EVENT_END,
  nothing as TRACE_FUNC_BEGIN,
  nothing as TRACE_FUNC_END,
};
