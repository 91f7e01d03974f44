// What an executor needs of a model, whether that is an export or is compiled on demand.

import type { Plan } from "../executor/schema.js";
import type { Value, Values } from "../executor/values.js";

/** The declared type of an input or output. An axis is a size, a name, or null if it is unknown. */
export interface ValueInfo {
  name: string;
  type: string | null;
  shape: (number | string | null)[] | null;
  /** What the tensor lies in, outermost first: "optional", "seq", or a map. */
  containers: string[];
}

/** What `generate` must feed. `prompt` and `token` name the plans for several tokens, and for one. */
export interface Decoder {
  prompt: string;
  token: string;
  chunk: number;
  context: number | null;
  inputs: ValueInfo[];
  length: string;
  cache: { name: string; type: string; heads: number; width: number }[];
  states: { name: string; type: string; shape: number[] }[];
  /** An export has none of the rest. These are the inputs that do not follow from the tokens. */
  extras?: ValueInfo[];
  /** What the first step computes from an encoder's state, each with its empty shape. */
  cross?: { past: string; type: string; shape: number[] }[];
  givesCross?: boolean;
  lacksPasts?: boolean;
}

/** With a `count`, a step returns that many of the greatest logits, and then their tokens. */
export interface StepKind {
  isOneToken: boolean;
  givesCross: boolean;
  count: number;
  isPenalized: boolean;
}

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

  /** Returns the name of the plans that compute at least these outputs, and all that they do. */
  entry(feeds: Values, outputs: string[]): Promise<{ name: string; outputs: string[] }>;
  decoder(): Promise<Decoder>;
  plans(name: string): readonly Plan[];
  /** Hands the weights of these names and sizes to `sink`. */
  load(weights: Map<string, number>, signal: AbortSignal | undefined, sink: Sink): Promise<void>;
  /** Returns the error for feeds that no plan takes. */
  refusal?(feeds: Values): Error;
}

/** What only Python can do for a model. */
export interface Python {
  compile(name: string, values: Values): Promise<Plan>;
  compute(stage: number, inputs: Value[]): Promise<Value[]>;
  call(work: string, values: Value[]): Promise<Value[]>;
  /** Returns the name of the plans for a step, and those of the inputs for a penalty. */
  step(kind: StepKind): Promise<string[]>;
  /** Calls another method of `pyweb.api.bridge`. */
  ask<T>(method: "inspect" | "export", request: object): Promise<T>;
  release(): Promise<void>;
}

/** The model has dropped the plans that the run has gone through, so the run must start again. */
export class StartOver extends Error {}
