// The script of an export, and "pyweb/lite". It runs exports, and nothing else.

import { InputError } from "./errors.js";
import { exportedModel } from "./models/exported.js";
import { absolute, refuseParsedManifest } from "./models/files.js";
import type { SessionOptions } from "./options.js";
import { type Inputs, type Outputs, Session, startExecutor } from "./session.js";

export { env, type Env, type KernelTime } from "./env.js";
export * from "./errors.js";
export {
  type BatchGeneration,
  Conversation,
  type FinishReason,
  type Generation,
} from "./generation/generate.js";
export type { GenerateOptions } from "./generation/options.js";
export type { FromImageOptions, ImageFormat, ToImageOptions } from "./images.js";
export type { RunOptions, SessionOptions } from "./options.js";
export type { Inputs, Outputs, Stats, ValueMetadata } from "./session.js";
export { Tensor, type TensorData, type TensorType } from "./tensor.js";

export class InferenceSession<I = Inputs, O = Outputs> extends Session<I, O> {
  /** Opens the `model.json` of an export, and uploads its weights. */
  static async create<I = Inputs, O = Outputs>(
    model: string | URL,
    options: SessionOptions = {},
  ): Promise<InferenceSession<I, O>> {
    refuseParsedManifest(model);
    if (typeof model !== "string" && !(model instanceof URL)) {
      throw new InputError("pass the URL of an export's model.json.");
    }
    const open = exportedModel(absolute(model), options);
    return new InferenceSession(await startExecutor(open, options, { isExport: true }), options);
  }
}
