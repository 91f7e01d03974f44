// Generated from pyweb/plan/manifest.py by `python -m tests.plan.test_wire`.

export type Family = "hardware" | "software";
/**
 * The declared type of an input or output.
 *
 * An axis is a size, a name, or null if it is unknown. `containers` are what the tensor lies in,
 * outermost first: "optional", "seq", or a map.
 */
export interface ValueInfo {
  name: string;
  type: string | null;
  shape: Array<number | string | null> | null;
  containers: Array<string>;
}
/**
 * The sizes of a dynamic axis, or the values of a fed integer.
 *
 * `places` are inputs, each with the axis that has this size, or with null if it is the number.
 */
export interface Range {
  name: string;
  min: number;
  max: number | null;
  step?: number;
  sample: number;
  places: Array<[string, number | null]>;
}
/** A fed value that decides a shape. Text holds the elements that JSON's numbers cannot. */
export interface FixedValue {
  shape: Array<number>;
  elements: Array<string>;
}
export interface HashedFile {
  file: string;
  size: number;
  sha256: string;
}
/** Each part is a weight's name, an offset in that weight, and a number of bytes. */
export interface Shard extends HashedFile {
  parts: Array<[string, number, number]>;
}
export interface ExternalData extends HashedFile {
  path: string;
}
/** onnxruntime-web's WebAssembly build, and the ONNX model for it. */
export interface FallbackFiles {
  script: HashedFile;
  wasm: HashedFile;
  model: HashedFile;
  externalData: Array<ExternalData>;
}
export interface CacheTensor {
  name: string;
  type: string;
  heads: number;
  width: number;
}
export interface FixedState {
  name: string;
  type: string;
  shape: Array<number>;
}
/** What every version says of a decoder. `pyweb/frontend/decoder.py` explains the fields. */
export interface BaseDecoder {
  chunk: number;
  context: number | null;
  longFrom?: number | null;
  cache: Array<CacheTensor>;
  states: Array<FixedState>;
}
export interface Decoder extends BaseDecoder {
  extras: Array<ValueInfo>;
  cross: Array<CacheTensor>;
  canStart: boolean;
  canContinue: boolean;
}
/** A step takes the likeliest token, or draws among the top `candidates` (0 means all). */
export interface StepKind {
  oneToken: boolean;
  candidates: number | null;
  givesLogits: boolean;
  givesCross: boolean;
}
export interface StoredStep extends StepKind {
  name: string;
}
export interface StoredDecoder extends Decoder {
  steps: Array<StoredStep>;
}
/** Its two steps take the model's own masks and positions, and never draw. */
export interface Version1Decoder extends BaseDecoder {
  prompt: string;
  token: string;
  inputs: Array<ValueInfo>;
  length: string;
}
export interface Manifest {
  format: "pyweb-model";
  version: 1 | 2;
  producer: string;
  inputs: Array<ValueInfo>;
  outputs: Array<ValueInfo>;
  metadata: Record<string, unknown>;
  ranges: Array<Range>;
  leftOut?: Array<string>;
  fixed: Array<[string, FixedValue]>;
  sequences?: Array<[string, Array<Array<number>>]>;
  entry: string;
  decoder: StoredDecoder | Version1Decoder | null;
  plans: Record<Family, HashedFile>;
  shards: Array<Shard>;
  fallback?: FallbackFiles;
  page: Record<string, string>;
  sha256?: string;
}
