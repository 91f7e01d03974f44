import { env } from "./env.js";
import { InputError, UnsupportedError } from "./errors.js";
import type { Device } from "./executor/device.js";
import { byteLength, padded } from "./executor/values.js";
import { type FromImageOptions, readImage, type ToImageOptions, writeImage } from "./images.js";

/** @internal */
export const ARRAYS = {
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/** @internal Returns the class that converts float16, which Node 20 and older browsers lack. */
export function float16Array(): Float16ArrayConstructor {
  if (globalThis.Float16Array) return Float16Array;
  throw new UnsupportedError(
    "there is no Float16Array here. Give float16 as a Uint16Array of bits.",
  );
}

/** The array that holds each numeric type. float16 is its bits, but see `env.float16Array`. */
interface Arrays {
  float16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
  bool: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
}

export type Numeric = keyof Arrays;
export type TensorType = Numeric | "string";
export type TensorData<T extends TensorType = TensorType> = T extends Numeric
  ? Arrays[T]
  : string[];
type Values = ArrayBufferView | readonly (number | bigint | boolean | string)[];

/** @internal What can be fed: a tensor, a sequence, or an optional without a value. */
export type Fed = Tensor | readonly Tensor[] | null;

/** @internal */
export interface OnGpu {
  buffer: GPUBuffer;
  /** Is set for a run's output. The app's own buffer stays the app's to read and to destroy. */
  device?: Device;
  /** The tensor, and each run that is queued with it. */
  users: number;
  /** The app's ways to read and to free its own buffer. */
  download?(): Promise<ArrayBufferView>;
  dispose?(): void;
}

/** @internal Ends one use of a buffer, and frees it after the last. */
export function letGo(onGpu: OnGpu): void {
  if (--onGpu.users) return;
  if (onGpu.device) onGpu.buffer.destroy();
  onGpu.dispose?.();
}

/** Returns a copy of `dims`, after checking that it is a shape, of `size` elements if given. */
function checkedDims(dims: readonly number[], size?: number): number[] {
  const areCounts = dims.every((count) => Number.isSafeInteger(count) && count >= 0);
  if (!areCounts || (size !== undefined && dims.reduce((a, b) => a * b, 1) !== size)) {
    throw new InputError(`${size ?? "its"} elements do not have the shape [${dims.join(", ")}].`);
  }
  return [...dims];
}

function refuse(what: string): never {
  throw new UnsupportedError(`pyweb has no ${what}. Use a GPUBuffer.`);
}

/** The names under which onnxruntime-web has these types. */
export declare namespace Tensor {
  type Type = TensorType;
  type DataType = TensorData;
  type DataTypeMap = Arrays & { string: string[] };
  type DataLocation = Tensor["location"];
}

export class Tensor<T extends TensorType = TensorType> {
  readonly type: T;
  readonly dims: readonly number[];
  #data?: TensorData<T>;
  /** @internal */
  onGpu?: OnGpu;

  constructor(type: T, data: Values, dims?: readonly number[]);
  constructor(data: Values, dims?: readonly number[]);
  constructor(...args: unknown[]) {
    if (typeof args[0] !== "string") args.unshift(typeOf(args[0] as Values));
    const [type, data, dims] = args as [T, Values, number[]?];
    this.type = type;
    this.#data = toTensorData(type, data) as TensorData<T>;
    this.dims = checkedDims(dims ?? [this.#data.length], this.#data.length);
  }

  /** Wraps the app's own GPUBuffer. Its `download` and `dispose` serve the tensor's methods. */
  static fromGpuBuffer<T extends Numeric = "float32">(
    buffer: object,
    options: {
      dataType?: T;
      dims: readonly number[];
      download?(): Promise<ArrayBufferView>;
      dispose?(): void;
    },
  ): Tensor<T> {
    const { dataType = "float32" as T, dims, download, dispose } = options;
    const onGpu = { buffer: buffer as GPUBuffer, users: 1, download, dispose };
    return Tensor.onDevice(dataType, checkedDims(dims), onGpu);
  }

  /** Reads a URL, or anything that `createImageBitmap` takes. */
  static fromImage<T extends "float32" | "uint8" = "float32">(
    image: ImageBitmapSource | string,
    options?: FromImageOptions & { dataType?: T },
  ): Promise<Tensor<T>>;
  static async fromImage(
    image: ImageBitmapSource | string,
    options: FromImageOptions = {},
  ): Promise<Tensor<"float32" | "uint8">> {
    const { data, dims } = await readImage(image, options);
    return new Tensor(data, dims);
  }

  /** Does what the constructor does. */
  static fromPinnedBuffer<T extends Numeric>(type: T, data: Values, dims?: readonly number[]) {
    return new Tensor(type, data, dims);
  }

  static fromTexture(..._unused: unknown[]): never {
    return refuse("WebGL");
  }

  static fromMLTensor(..._unused: unknown[]): never {
    return refuse("WebNN");
  }

  /** @internal */
  static onDevice<T extends TensorType>(type: T, dims: readonly number[], onGpu: OnGpu) {
    const tensor = Object.assign(new Tensor(type, new ARRAYS[type as Numeric]()), { dims, onGpu });
    tensor.#data = undefined;
    return tensor as Tensor<T>;
  }

  get location(): "cpu" | "gpu-buffer" | "none" {
    if (this.onGpu) return "gpu-buffer";
    return this.#data ? "cpu" : "none";
  }

  get size(): number {
    return this.dims.reduce((a, b) => a * b, 1);
  }

  get data(): TensorData<T> {
    if (this.#data) return this.#data;
    if (this.onGpu) throw new InputError("the tensor is on the GPU. Await getData().");
    throw new InputError("the tensor is disposed.");
  }

  /** The tensor's GPUBuffer. It lives until `dispose`, and may be longer than the tensor. */
  get gpuBuffer(): object {
    if (this.onGpu) return this.onGpu.buffer;
    throw new InputError("only a tensor on the GPU has a gpuBuffer.");
  }

  get texture(): never {
    return refuse("WebGL");
  }

  get mlTensor(): never {
    return refuse("WebNN");
  }

  /** Reads the data back from the GPU. With `release`, it is then a tensor on the CPU. */
  async getData(release = false): Promise<TensorData<T>> {
    if (!this.onGpu) return this.data;
    const data = toTensorData(this.type, await this.#read(this.onGpu)) as TensorData<T>;
    if (release) {
      this.dispose();
      this.#data = data;
    }
    return data;
  }

  async #read({ device, buffer, download }: OnGpu): Promise<ArrayBufferView> {
    if (download) return download();
    if (!device) throw new InputError("the app must read its own buffer itself.");
    device.checkAlive();
    const size = padded(byteLength({ type: this.type, shape: this.dims }), 4);
    const [bytes] = await device.read([[buffer, 0, size]]);
    return new ARRAYS[this.type as Numeric](bytes!.buffer as ArrayBuffer, 0, this.size);
  }

  toImageData(options: ToImageOptions = {}): ImageData {
    if (!/float|uint8/.test(this.type)) throw new InputError(`${this.type} holds no image.`);
    const data = this.data as Uint8Array;
    const isHalf = this.type === "float16";
    const numbers = isHalf ? new (float16Array())(data.buffer, data.byteOffset, data.length) : data;
    return writeImage(numbers, this.dims, options);
  }

  /** Returns the image as a PNG. */
  toDataURL(options?: ToImageOptions): string {
    const image = this.toImageData(options);
    const { width, height } = image;
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d")!.putImageData(image, 0, 0);
    return canvas.toDataURL();
  }

  reshape(dims: readonly number[]): Tensor<T> {
    return new Tensor(this.type, this.data, dims);
  }

  /** Frees an output's GPU memory now, and not when the tensor is collected. */
  dispose(): void {
    if (this.onGpu) letGo(this.onGpu);
    this.onGpu = undefined;
  }
}

/** Returns the tensor type that the data implies, such as "int64" for a BigInt64Array. */
function typeOf(data: Values): string {
  if (!Array.isArray(data)) {
    return data.constructor.name.replace(/^Big|Clamped|Array$/g, "").toLowerCase();
  }
  if (typeof data[0] === "string") return "string";
  if (typeof data[0] === "boolean") return "bool";
  throw new InputError('plain numbers need a type, as in new Tensor("float32", data, dims).');
}

/** Returns the data as the array of its type. A typed array is shared, and a plain one copied. */
function toTensorData(type: TensorType, data: Values): TensorData {
  if (type === "string" && Array.isArray(data)) return data.map(String);
  if (!Object.hasOwn(ARRAYS, type)) throw new InputError(`this data cannot be of type "${type}".`);
  const isHalf = type === "float16";
  const Typed = ((isHalf && env.float16Array && globalThis.Float16Array) ||
    ARRAYS[type as Numeric]) as any;
  if (data instanceof Typed) return data as TensorData;
  if (isHalf && Array.isArray(data)) data = float16Array().from(data as number[]);
  if (ArrayBuffer.isView(data) && [type, isHalf && "uint16"].includes(typeOf(data))) {
    return new Typed(data.buffer, data.byteOffset, data.byteLength / Typed.BYTES_PER_ELEMENT);
  }
  if (!Array.isArray(data)) {
    throw new InputError(`a ${type} tensor takes a ${Typed.name}, not a ${data.constructor.name}.`);
  }
  const elements = data.map<bigint | number>(type.endsWith("int64") ? BigInt : Number);
  return Reflect.construct(Typed, [elements]);
}
