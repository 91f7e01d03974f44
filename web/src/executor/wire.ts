// Generated from pyweb/plan/wire.py by `python -m tests.plan.test_wire`.

export type Register = number;
export type Integer = number | string;
export type Term = [Integer, ...Array<Register>];
export type Line = ["constant", Integer] | ["symbol", number] | ["div" | "min" | "max", Register, Register] | ["sum", ...Array<Term>];
export type Place = ["slot" | "array", number] | ["weight", string];
export interface ArrayType {
  array: number;
  type: string;
  rank: number;
  onHost: boolean;
}
export interface ListType {
  list: number;
}
export interface Extended {
  list: number;
  items: Array<number>;
}
export type ValueType = ArrayType | ListType | Array<ValueType> | null;
export type Reference = number | Extended | Array<Reference> | null;
export interface Program {
  wgsl: string;
  inputs: number;
  updated: number;
  reportsFaults: boolean;
  features: Array<string>;
}
/** `kernel` and `nodes` are for profiles. An export has neither. */
export interface Dispatch {
  program: number;
  buffers: Array<Place>;
  uniforms: Array<Register>;
  workgroups: Register;
  passes: Register | null;
  operations: Register;
  traffic: Register;
  kernel?: string;
  nodes?: Array<[string, string]>;
}
export interface Result {
  array: number;
  place: Place;
  type: string;
  shape: Array<Register>;
  isRead: boolean;
}
export interface GpuStage {
  kind: "gpu";
  weights: Array<[string, number]>;
  slots: Array<Array<Register>>;
  uploads: Array<[number, Place]>;
  residents: Array<number>;
  allocations: Array<[number, Register]>;
  dispatches: Array<Dispatch>;
  results: Array<Result>;
  faults: Array<[string, Register] | [string, Register, string]>;
}
export interface SizesStage {
  kind: "sizes";
  array: number;
  type: string;
  shape: Array<Register>;
  elements: Array<Register>;
}
export interface ConstantStage {
  kind: "constant";
  array: number;
  type: string;
  shape: Array<number>;
  data: string;
}
export interface EntropyStage {
  kind: "entropy";
  array: number;
}
export interface HostStage {
  kind: "host";
  number: number;
  inputs: Array<number>;
  results: Array<number>;
}
export type Stage = GpuStage | SizesStage | ConstantStage | EntropyStage | HostStage;
export interface Return {
  kind: "return";
  outputs: Array<Reference>;
  read: number;
  state: Array<[number, number]>;
}
export interface Branch {
  kind: "branch";
  condition: number;
  ifTrue: string;
  ifFalse: string;
}
export interface Continued {
  result: string;
  next: string;
}
export interface Jump extends Continued {
  kind: "jump";
  operation: "list" | "at" | "pack";
  values: Array<Reference>;
  node: string;
}
export interface HostCall extends Continued {
  kind: "call";
  work: string;
  values: Array<Reference>;
  node: string;
}
export interface Loop extends Continued {
  kind: "loop";
  count: number | null;
  condition: number | null;
  carried: Array<Reference>;
  captured: Array<Reference>;
  names: Array<string>;
  stacks: number;
  body: string;
  stack: string;
}
export type Exit = Return | Branch | Jump | HostCall | Loop;
export interface StoredPlan {
  name: string;
  inputs: Array<[string, ValueType]>;
  pinned: Array<[number, string]>;
  symbols: Array<[number, boolean, number]>;
  lines: Array<Line>;
  guards: Array<[Register, "zero" | "nonzero" | "nonnegative", boolean]>;
  stages: Array<Stage>;
  exit: Exit;
  live: Array<[string, Reference]>;
  passedOn: Array<string>;
}
export interface ExportedPlan extends StoredPlan {
  features: Array<string>;
  adapter: string | null;
  isUsual: boolean;
}
export interface PlanFile {
  programs: Array<Program>;
  plans: Array<ExportedPlan>;
}
