// What an executor needs of a model, whether that is an export or is compiled on demand.

import type { Plan } from "../executor/schema.js";
import type { Value, Values } from "../executor/values.js";
import type { Decoder, StepKind, StoredStep, ValueInfo } from "./wire.js";

export type { CacheTensor, Decoder, StepKind, ValueInfo } from "./wire.js";

/** The plans of a decoder's step. */
export interface Step extends StoredStep {
  /** Returns what the step of a version 1 export takes in place of the tokens. */
  olderFeeds?(tokens: number[], past: number): Values;
}

/** Returns the name of one of a step's own inputs, which no name in a model can equal. */
export const stepInput = (name: string) => `\ud800${name}`;

/** Takes pieces of weights, and settles when they have left the host. */
export type Sink = (parts: [weight: string, offset: number, Uint8Array][]) => Promise<void>;

export interface Model {
  inputs: ValueInfo[];
  outputs: ValueInfo[];
  /** Inputs that have a default. */
  overridable?: ValueInfo[];
  /** The plans of a typical run, and those of them that it starts with. */
  usual?: { all: Plan[]; first: Plan[] };
  /** The inputs whose elements choose the plan, so that the host needs them. */
  deciding?: string[];
  /** Whether this is the browser's stored copy, because its server cannot be reached. */
  isOfflineCopy?: boolean;
  /** Is absent for an export. */
  python?: Python;
  /** Runs the whole model in place of its plans. */
  fallback?: Fallback;

  /** Returns the name of plans that compute at least these outputs, and all their outputs. */
  entry(feeds: Values, outputs: string[]): Promise<{ name: string; outputs: string[] }>;
  decoder(): Promise<Decoder>;
  /** Returns a step that chooses as wanted, or else one that gives the logits. */
  step(wanted: StepKind): Promise<Step>;
  plans(name: string): readonly Plan[];
  /** Hands the weights of these names and sizes to `sink`. */
  load(weights: Map<string, number>, signal: AbortSignal | undefined, sink: Sink): Promise<void>;
  /** Is called once the weights of the usual plans have all been loaded. */
  loaded?(): Promise<void>;
  /** Returns the error for feeds that no plan takes. */
  refusal?(feeds: Values): Error;
}

/** A session of onnxruntime-web. */
export interface Fallback {
  provider: "wasm" | "webnn";
  run(feeds: Values, outputs: string[]): Promise<Value[]>;
  release(): Promise<void>;
}

/** What only Python can do for a model. */
export interface Python {
  compile(name: string, values: Values): Promise<Plan>;
  compute(stage: number, inputs: Value[]): Promise<Value[]>;
  call(work: string, values: Value[]): Promise<Value[]>;
  /** Calls another method of `pyweb.api.bridge`. */
  ask<T>(method: "inspect" | "export", request: object): Promise<T>;
  release(): Promise<void>;
}

/** The model has dropped the plans that the run has gone through, so the run must start again. */
export class StartOver extends Error {}
