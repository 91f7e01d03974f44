import { InputError } from "./errors.js";

const ARRAYS = {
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

type Numeric = keyof typeof ARRAYS;
export type TensorType = Numeric | "string";
/** float16 is held as its bits. */
export type TensorData<T extends TensorType = TensorType> = T extends Numeric
  ? (typeof ARRAYS)[T]["prototype"]
  : string[];
type Values = ArrayBufferView | readonly (number | bigint | boolean | string)[];

export class Tensor<T extends TensorType = TensorType> {
  readonly type: T;
  readonly data: TensorData<T>;
  readonly dims: readonly number[];

  constructor(type: T, data: Values, dims?: readonly number[]);
  constructor(data: Values, dims?: readonly number[]);
  constructor(...given: unknown[]) {
    if (typeof given[0] !== "string") given.unshift(typeOf(given[0] as Values));
    const [type, data, dims] = given as [T, Values, number[]?];
    this.type = type;
    this.data = converted(type, data) as TensorData<T>;
    this.dims = [...(dims ?? [this.size])];
    const counts = this.dims.every((size) => Number.isSafeInteger(size) && size >= 0);
    if (!counts || this.dims.reduce((a, b) => a * b, 1) !== this.size) {
      throw new InputError(
        `${this.size} elements do not have the shape [${this.dims.join(", ")}].`,
      );
    }
  }

  get size(): number {
    return this.data.length;
  }

  async getData(): Promise<TensorData<T>> {
    return this.data;
  }

  reshape(dims: readonly number[]): Tensor<T> {
    return new Tensor(this.type, this.data, dims);
  }

  /** The data is ordinary memory, which is collected. This is for onnxruntime-web's callers. */
  dispose(): void {}
}

function typeOf(data: Values): string {
  if (!Array.isArray(data))
    return data.constructor.name.replace(/^Big|Clamped|Array$/g, "").toLowerCase();
  if (typeof data[0] === "string") return "string";
  if (typeof data[0] === "boolean") return "bool";
  throw new InputError('plain numbers need a type, as in new Tensor("float32", data, dims).');
}

function converted(type: TensorType, data: Values): TensorData {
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
  return Reflect.construct(Typed, [
    data.map<bigint | number>(type.endsWith("int64") ? BigInt : Number),
  ]);
}

/** @internal A tensor on its way to or from Python. */
export interface Packed {
  type: TensorType;
  dims: readonly number[];
  data: Uint8Array | string[];
}

/** @internal Copies, so that the caller may reuse its array at once and the copy can be moved. */
export function pack(name: string, tensor: Tensor): Packed {
  if (!tensor?.dims) throw new InputError(`input "${name}" is not a Tensor.`);
  const { type, dims, data } = new Tensor(tensor.type, tensor.data, tensor.dims);
  if (Array.isArray(data)) return { type, dims, data };
  return {
    type,
    dims,
    data: new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice(),
  };
}

/** @internal */
export function unpack({ type, dims, data }: Packed): Tensor {
  if (Array.isArray(data)) return new Tensor(type, data, dims);
  return new Tensor(type, new ARRAYS[type as Numeric](data.buffer as ArrayBuffer), dims);
}
