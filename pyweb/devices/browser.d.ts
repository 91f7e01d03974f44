// The types of browser.js, for the executor in web/.

export type Span = [buffer: GPUBuffer, offset: number, size: number];
export interface Pipeline {
  pipeline: GPUComputePipeline;
}
export type Command =
  | [Pipeline, GPUBindGroup, x: number, y: number, dispatch: number]
  | [source: Span, target: GPUBuffer, offset: number];
export type Submissions = Command[][];

export interface AdapterChoice extends GPURequestAdapterOptions {
  adapter?: object;
}

export class Gpu {
  static open(
    countShader: string,
    features: object,
    choice?: AdapterChoice,
  ): Promise<Gpu | undefined>;
  constructor(device: GPUDevice, countShader: string, features: object);
  readonly device: GPUDevice;
  readonly name: string;
  readonly isSoftware: boolean;
  readonly canTime: boolean;
  readonly isLost: boolean;
  readonly features: string[];
  readonly maxBinding: number;
  createBuffer(bytes: number, role: "storage" | "uniform" | "readback"): GPUBuffer;
  sizeOf(buffer: object): number;
  flush(): Promise<void>;
  compile(shaders: [source: string, bindings: string[], features: string[]][]): Promise<Pipeline[]>;
  bind(program: Pipeline, spans: Span[]): GPUBindGroup;
  submit(submissions?: Submissions, spans?: Span[], into?: GPUBuffer): number;
  stamp(submissions: Submissions): GPUQuerySet[];
  readStamps(sets: GPUQuerySet[]): Promise<bigint[]>;
  mapped<T>(
    buffer: GPUBuffer,
    size: number,
    receipt: number,
    use: (all: ArrayBuffer) => T,
  ): Promise<T>;
}
