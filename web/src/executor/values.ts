// The values of a run: arrays, sequences of them, and null for an empty optional.

/** An array on the host has `bytes`, and one on the GPU a `buffer`. Strings are a JSON list. */
export interface NdArray {
  type: string;
  shape: readonly number[];
  bytes?: Uint8Array;
  buffer?: GPUBuffer;
}

export type Value = NdArray | Value[] | null;
export type Values = Map<string, Value>;

export const product = (sizes: readonly number[]) => sizes.reduce((a, b) => a * b, 1);

export const padded = (size: number, multiple: number) => Math.ceil(size / multiple) * multiple;

/** Returns the bits that an element takes. A type narrower than a byte takes a whole one. */
export const bitsOf = (type: string) => Math.max(Number(/\d+/.exec(type)?.[0] ?? 8), 8);

export const encodeStrings = (strings: string[]) =>
  new TextEncoder().encode(JSON.stringify(strings));

export const decodeStrings = (bytes: Uint8Array): string[] =>
  JSON.parse(new TextDecoder().decode(bytes));

export const byteLength = ({ type, shape }: NdArray) => (product(shape) * bitsOf(type)) / 8;

export const describe = ({ type, shape }: NdArray) => `${type} [${shape.join(", ")}]`;

export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

export function fromBase64(text: string): Uint8Array {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

export function arraysIn(value: Value | undefined): NdArray[] {
  return Array.isArray(value) ? value.flatMap(arraysIn) : value ? [value] : [];
}

/** Returns an element of a host array of integers or booleans. */
export function element({ type, bytes }: NdArray, position = 0): bigint {
  const bits = bitsOf(type);
  const own = bytes!.subarray((position * bits) / 8, ((position + 1) * bits) / 8);
  const unsigned = own.reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
  return type.startsWith("int") ? BigInt.asIntN(bits, unsigned) : unsigned;
}

/** Returns a host array of integers or booleans. An element that is too large wraps. */
export function integers(
  type: string,
  shape: readonly number[],
  elements: readonly (number | bigint)[],
): NdArray {
  if (type === "string") return { type, shape, bytes: encodeStrings([]) }; // an empty tensor
  const wide = bytesOf(BigInt64Array.from(elements, BigInt));
  const size = bitsOf(type) / 8;
  return { type, shape, bytes: size === 8 ? wide : wide.filter((_, index) => index % 8 < size) };
}
