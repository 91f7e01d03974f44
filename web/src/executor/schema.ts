// Plans as JSON. docs/export-format.md says what each field means.

/** The number of the line of a size program that computes a size. */
export type Register = number;
/** An integer that a double cannot hold is written as text. */
type Integer = number | string;

export type Line =
  | ["constant", Integer]
  | ["symbol", number]
  | ["div" | "min" | "max", Register, Register]
  | ["sum", ...[coefficient: Integer, ...factors: Register[]][]];

export type ValueType =
  | { array: number; type: string; rank: number; onHost: boolean }
  | { list: number }
  | ValueType[]
  | null;

export type Reference = number | { list: number; items: number[] } | Reference[] | null;

export type Place = ["slot" | "array", number] | ["weight", string];

export interface Program {
  wgsl: string;
  inputs: number;
  updated: number;
  reportsFaults: boolean;
  features: string[];
}

export interface Dispatch {
  program: number;
  buffers: Place[];
  uniforms: Register[];
  workgroups: Register;
  passes: Register | null;
  operations: Register;
  traffic: Register;
  /** These are for profiles. An export has neither. */
  kernel?: string;
  nodes?: [type: string, name: string][];
}

export interface GpuStage {
  kind: "gpu";
  weights: [name: string, size: number][];
  slots: Register[][];
  uploads: [array: number, Place][];
  residents: number[];
  allocations: [array: number, size: Register][];
  dispatches: Dispatch[];
  results: { array: number; place: Place; type: string; shape: Register[]; isRead: boolean }[];
  faults: [node: string, size: Register, complaint?: string][];
}

export type Stage =
  | GpuStage
  | { kind: "sizes"; array: number; type: string; shape: Register[]; elements: Register[] }
  | { kind: "constant"; array: number; type: string; shape: number[]; data: string }
  | { kind: "entropy"; array: number }
  | { kind: "host"; number: number; inputs: number[]; results: number[] };

interface Continued {
  result: string;
  next: string;
}

export interface Return {
  kind: "return";
  outputs: Reference[];
  read: number;
  state: [before: number, after: number][];
}

export interface Jump extends Continued {
  kind: "jump";
  operation: "list" | "at" | "pack";
  values: Reference[];
  node: string;
}

export interface HostCall extends Continued {
  kind: "call";
  work: string;
  values: Reference[];
  node: string;
}

export interface Loop extends Continued {
  kind: "loop";
  count: number | null;
  condition: number | null;
  carried: Reference[];
  captured: Reference[];
  names: string[];
  stacks: number;
  body: string;
  stack: string;
}

export interface Branch {
  kind: "branch";
  condition: number;
  ifTrue: string;
  ifFalse: string;
}

export interface Plan {
  name: string;
  inputs: [name: string, ValueType][];
  pinned: [array: number, content: string][];
  symbols: [array: number, isElement: boolean, position: number][];
  lines: Line[];
  guards: [Register, "zero" | "nonzero" | "nonnegative", required: boolean][];
  stages: Stage[];
  exit: Return | Jump | HostCall | Loop | Branch;
  live: [name: string, Reference][];
  passedOn: string[];
  /** The list that its dispatches pick from. A file holds it once for all of its plans. */
  programs: Program[];
}

export function gpuStages(plan: Plan): GpuStage[] {
  return plan.stages.filter((stage) => stage.kind === "gpu");
}
