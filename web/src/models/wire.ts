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

const isObject = (x: any) => typeof x === "object" && x !== null && !Array.isArray(x);
const isList = (x: any, isItem: (item: any) => boolean) => Array.isArray(x) && x.every(isItem);
export const isValueInfo = (x: any): boolean =>
  isObject(x) &&
  typeof x.name === "string" &&
  (typeof x.type === "string" || x.type === null) &&
  (isList(x.shape, (x) => ((Number.isInteger(x) || typeof x === "string") || x === null)) || x.shape === null) &&
  isList(x.containers, (x) => typeof x === "string");
export const isRange = (x: any): boolean =>
  isObject(x) &&
  typeof x.name === "string" &&
  Number.isInteger(x.min) &&
  (Number.isInteger(x.max) || x.max === null) &&
  (x.step === undefined || Number.isInteger(x.step)) &&
  Number.isInteger(x.sample) &&
  isList(x.places, (x) => x?.length === 2 && typeof x[0] === "string" && (Number.isInteger(x[1]) || x[1] === null));
export const isFixedValue = (x: any): boolean =>
  isObject(x) &&
  isList(x.shape, (x) => Number.isInteger(x)) &&
  isList(x.elements, (x) => typeof x === "string");
export const isHashedFile = (x: any): boolean =>
  isObject(x) &&
  typeof x.file === "string" &&
  Number.isInteger(x.size) &&
  typeof x.sha256 === "string";
export const isShard = (x: any): boolean =>
  isHashedFile(x) &&
  isList(x.parts, (x) => x?.length === 3 && typeof x[0] === "string" && Number.isInteger(x[1]) && Number.isInteger(x[2]));
export const isExternalData = (x: any): boolean =>
  isHashedFile(x) &&
  typeof x.path === "string";
export const isFallbackFiles = (x: any): boolean =>
  isObject(x) &&
  isHashedFile(x.script) &&
  isHashedFile(x.wasm) &&
  isHashedFile(x.model) &&
  isList(x.externalData, (x) => isExternalData(x));
export const isCacheTensor = (x: any): boolean =>
  isObject(x) &&
  typeof x.name === "string" &&
  typeof x.type === "string" &&
  Number.isInteger(x.heads) &&
  Number.isInteger(x.width);
export const isFixedState = (x: any): boolean =>
  isObject(x) &&
  typeof x.name === "string" &&
  typeof x.type === "string" &&
  isList(x.shape, (x) => Number.isInteger(x));
export const isBaseDecoder = (x: any): boolean =>
  isObject(x) &&
  Number.isInteger(x.chunk) &&
  (Number.isInteger(x.context) || x.context === null) &&
  (x.longFrom === undefined || (Number.isInteger(x.longFrom) || x.longFrom === null)) &&
  isList(x.cache, (x) => isCacheTensor(x)) &&
  isList(x.states, (x) => isFixedState(x));
export const isDecoder = (x: any): boolean =>
  isBaseDecoder(x) &&
  isList(x.extras, (x) => isValueInfo(x)) &&
  isList(x.cross, (x) => isCacheTensor(x)) &&
  typeof x.canStart === "boolean" &&
  typeof x.canContinue === "boolean";
export const isStepKind = (x: any): boolean =>
  isObject(x) &&
  typeof x.oneToken === "boolean" &&
  (Number.isInteger(x.candidates) || x.candidates === null) &&
  typeof x.givesLogits === "boolean" &&
  typeof x.givesCross === "boolean";
export const isStoredStep = (x: any): boolean =>
  isStepKind(x) &&
  typeof x.name === "string";
export const isStoredDecoder = (x: any): boolean =>
  isDecoder(x) &&
  isList(x.steps, (x) => isStoredStep(x));
export const isVersion1Decoder = (x: any): boolean =>
  isBaseDecoder(x) &&
  typeof x.prompt === "string" &&
  typeof x.token === "string" &&
  isList(x.inputs, (x) => isValueInfo(x)) &&
  typeof x.length === "string";
export const isManifest = (x: any): boolean =>
  isObject(x) &&
  ["pyweb-model"].includes(x.format) &&
  [1, 2].includes(x.version) &&
  typeof x.producer === "string" &&
  isList(x.inputs, (x) => isValueInfo(x)) &&
  isList(x.outputs, (x) => isValueInfo(x)) &&
  isObject(x.metadata) &&
  isList(x.ranges, (x) => isRange(x)) &&
  (x.leftOut === undefined || isList(x.leftOut, (x) => typeof x === "string")) &&
  isList(x.fixed, (x) => x?.length === 2 && typeof x[0] === "string" && isFixedValue(x[1])) &&
  (x.sequences === undefined || isList(x.sequences, (x) => x?.length === 2 && typeof x[0] === "string" && isList(x[1], (x) => isList(x, (x) => Number.isInteger(x))))) &&
  typeof x.entry === "string" &&
  ((isStoredDecoder(x.decoder) || isVersion1Decoder(x.decoder)) || x.decoder === null) &&
  isObject(x.plans) && isList(Object.values(x.plans), (x) => isHashedFile(x)) &&
  isList(x.shards, (x) => isShard(x)) &&
  (x.fallback === undefined || isFallbackFiles(x.fallback)) &&
  isObject(x.page) && isList(Object.values(x.page), (x) => typeof x === "string") &&
  (x.sha256 === undefined || typeof x.sha256 === "string");
