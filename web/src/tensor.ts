import { InputError } from "./errors.js";
import type { Device } from "./executor/device.js";
import { byteLength, padded } from "./executor/values.js";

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

/** The array that holds each numeric type. float16 is held as its bits. */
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
}

/** @internal Ends one use of an output's buffer, and destroys it after the last. */
export function letGo(onGpu: OnGpu): void {
  if (!--onGpu.users && onGpu.device) onGpu.buffer.destroy();
}

/** Returns a copy of `dims`, after checking that it is a shape, of `size` elements if given. */
function checkedDims(dims: readonly number[], size?: number): number[] {
  const areCounts = dims.every((count) => Number.isSafeInteger(count) && count >= 0);
  if (!areCounts || (size !== undefined && dims.reduce((a, b) => a * b, 1) !== size)) {
    throw new InputError(`${size ?? "its"} elements do not have the shape [${dims.join(", ")}].`);
  }
  return [...dims];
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

  /** Wraps the app's own GPUBuffer, for a session that was given its device. */
  static fromGpuBuffer<T extends Numeric = "float32">(
    buffer: object,
    { dataType, dims }: { dataType?: T; dims: readonly number[] },
  ): Tensor<T> {
    return Tensor.onDevice(dataType ?? ("float32" as T), checkedDims(dims), {
      buffer: buffer as GPUBuffer,
      users: 1,
    });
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

  /** Reads an output back from the GPU. With `release`, it is then a tensor on the CPU. */
  async getData(release = false): Promise<TensorData<T>> {
    if (!this.onGpu) return this.data;
    const { device, buffer } = this.onGpu;
    if (!device) throw new InputError("the app must read its own buffer itself.");
    device.checkAlive();
    const size = padded(byteLength({ type: this.type, shape: this.dims }), 4);
    const [bytes] = await device.read([[buffer, 0, size]]);
    const data = new ARRAYS[this.type as Numeric](
      bytes!.buffer as ArrayBuffer,
      0,
      this.size,
    ) as TensorData<T>;
    if (release) {
      this.dispose();
      this.#data = data;
    }
    return data;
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
  const Typed = ARRAYS[type as Numeric];
  if (data instanceof Typed) return data;
  if (ArrayBuffer.isView(data) && typeOf(data) === type) {
    const length = data.byteLength / Typed.BYTES_PER_ELEMENT;
    return new Typed(data.buffer as ArrayBuffer, data.byteOffset, length);
  }
  if (!Array.isArray(data) || type === "float16") {
    throw new InputError(`a ${type} tensor takes a ${Typed.name}, not a ${data.constructor.name}.`);
  }
  const elements = data.map<bigint | number>(type.endsWith("int64") ? BigInt : Number);
  return Reflect.construct(Typed, [elements]);
}
