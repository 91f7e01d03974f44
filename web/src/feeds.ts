// Checks what a caller feeds against what the model takes, and makes tensors of a run's results.

import { InputError } from "./errors.js";
import type { Device } from "./executor/device.js";
import {
  bitsOf,
  byteLength,
  bytesOf,
  decodeStrings,
  describe,
  encodeStrings,
  type NdArray,
  padded,
  type Value,
  type Values,
} from "./executor/values.js";
import type { Model, ValueInfo } from "./models/model.js";
import {
  ARRAYS,
  type Fed,
  float16Array,
  type Numeric,
  type OnGpu,
  Tensor,
  type TensorType,
} from "./tensor.js";

const isKnown = (type: string): type is TensorType =>
  type === "string" || Object.hasOwn(ARRAYS, type);

/** Returns the type of the tensors that hold a type. One that JavaScript lacks comes as its bits. */
export const tensorType = (type: string) =>
  isKnown(type) ? type : (`uint${bitsOf(type)}` as Numeric);

function declared({ type, shape }: ValueInfo): string {
  return `${type} ${shape ? `[${shape.map((axis) => axis ?? "?").join(", ")}]` : "of any shape"}`;
}

export function unknownName(role: string, name: string, known: readonly ValueInfo[]): InputError {
  const names = known.map((value) => `'${value.name}'`).join(", ");
  return new InputError(`the model has no ${role} '${name}'. Its ${role}s are [${names}].`);
}

/** Returns the feeds in the model's order and types. Their data is copied, so it may be reused. */
export function checkedFeeds(model: Model, feeds: Readonly<Record<string, Fed>>): Values {
  const known = [...model.inputs, ...(model.overridable ?? [])];
  const given = new Map(Object.entries(feeds));
  for (const name of given.keys()) {
    if (!known.some((value) => value.name === name)) throw unknownName("input", name, model.inputs);
  }
  const wanted = known.filter((x, index) => index < model.inputs.length || given.has(x.name));
  return new Map(wanted.map((x) => [x.name, checkedValue(x, given.get(x.name))]));
}

export function checkedValue(wanted: ValueInfo, given: Fed | undefined): Value {
  const [outermost, ...containers] = wanted.containers;
  if (outermost === "optional")
    return given ? checkedValue({ ...wanted, containers }, given) : null;
  if (given === undefined)
    throw new InputError(`input '${wanted.name}' (${declared(wanted)}) is missing.`);
  if (!outermost) return checkedArray(wanted, given as Tensor);
  if (outermost === "seq" && Array.isArray(given)) {
    return given.map((item) => checkedValue({ ...wanted, containers, shape: null }, item));
  }
  const kind = outermost === "seq" ? "an array of tensors" : "a map, which only Python can feed";
  throw new InputError(`input '${wanted.name}' is ${kind}.`);
}

function checkedArray(wanted: ValueInfo, tensor: Tensor): NdArray {
  const { name, shape } = wanted;
  if (!tensor?.dims) throw new InputError(`input "${name}" is not a Tensor.`);
  const { onGpu } = tensor;
  let { dims } = tensor;
  const type = wanted.type ?? tensor.type;
  const problem = () =>
    `input '${name}' is ${describe({ type: tensor.type, shape: dims })}, ` +
    `but the model takes ${declared(wanted)}.`;
  const fits = (axis: unknown, index: number) => typeof axis !== "number" || axis === dims[index];
  if (shape?.length === 0 && `${dims}` === "1") dims = []; // as onnxruntime accepts
  if (shape && (shape.length !== dims.length || !shape.every(fits)))
    throw new InputError(problem());
  const isAlike = tensor.type === tensorType(type);
  if (onGpu && isAlike) return { type, shape: dims, buffer: onGpu.buffer };
  const data = onGpu ? [] : new Tensor(tensor.type, tensor.data, dims).data;
  if (Array.isArray(data)) {
    if (!isAlike) throw new InputError(problem());
    return { type, shape: dims, bytes: encodeStrings(data) };
  }
  if (isAlike) return { type, shape: dims, bytes: bytesOf(data).slice() };
  const [from, to] = [tensor.type, type].map((x) => (isKnown(x) ? x.replace(/^u|\d+/g, "") : x));
  if (from !== to) throw new InputError(problem());
  const converted = convert(data, tensor.type as Numeric, type as Numeric);
  if (!converted) throw new InputError(`${problem()} Some of its values would change.`);
  return { type, shape: dims, bytes: bytesOf(converted) };
}

/** Converts integers to integers or floats to floats. Only float32 may round a value. */
function convert(data: ArrayBufferView, from: Numeric, to: Numeric): ArrayBufferView | undefined {
  const [From, To] = [from, to].map((x) => (x === "float16" ? float16Array() : ARRAYS[x])) as any[];
  const old = new From(data.buffer, data.byteOffset, data.byteLength / From.BYTES_PER_ELEMENT);
  const made = To.from(old, to.endsWith("int64") ? BigInt : Number);
  const isKept = (x: number, index: number) =>
    x == made[index] || x !== x || (to === "float32" && isFinite(made[index]));
  return old.every(isKept) ? made : undefined;
}

/** Checks that a tensor on the GPU can be read or written by a device. */
export function checkDevice(what: string, tensor: Tensor, onGpu: OnGpu, device?: Device): void {
  const { buffer, device: owner } = onGpu;
  if (owner) {
    owner.checkAlive();
    if (owner !== device) throw new InputError(`${what} is on another device than the session.`);
    return;
  }
  const size = device?.gpu.sizeOf(buffer);
  const needed = padded(byteLength({ type: tensor.type, shape: tensor.dims }) || 1, 16);
  if (!size)
    throw new InputError("pass a GPUBuffer with the usages STORAGE, COPY_SRC and COPY_DST.");
  if (size < needed) {
    throw new InputError(
      `the buffer of ${what} has ${size} bytes, but needs ${needed}, a multiple of 16.`,
    );
  }
}

/** Returns a result as the caller gets it. It takes over the array's memory. */
export function toTensor({ type, shape, bytes, buffer }: NdArray, device?: Device): Tensor {
  const own = tensorType(type);
  if (!bytes) return Tensor.onDevice(own, shape, { buffer: buffer!, device, users: 1 });
  if (own === "string") return new Tensor(own, decodeStrings(bytes), shape);
  const length = bytes.length / ARRAYS[own].BYTES_PER_ELEMENT;
  return new Tensor(
    own,
    new ARRAYS[own](bytes.buffer as ArrayBuffer, bytes.byteOffset, length),
    shape,
  );
}
