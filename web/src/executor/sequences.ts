// Looks inside a sequence whose length the plans do not know, and joins arrays by copies alone.

import type { Command } from "../../../pyweb/devices/browser.js";
import { InputError } from "../errors.js";
import { spanOf } from "./device.js";
import type { Replayer } from "./replayer.js";
import {
  bitsOf,
  byteLength,
  decodeStrings,
  describe,
  encodeStrings,
  integers,
  type NdArray,
  padded,
  product,
} from "./values.js";

export function itemAt<T>(items: readonly T[], position: number): T {
  if (position >= -items.length && position < items.length) return items.at(position)!;
  throw new InputError(`a sequence of ${items.length} has no position ${position}`);
}

/** Returns arrays to join. They are on the host if no binding could hold them together. */
export async function joinable(items: NdArray[], replayer?: Replayer): Promise<NdArray[]> {
  const size = items.reduce((sum, x) => sum + padded(byteLength(x), 4), 0);
  if (!replayer || padded(size, 32) <= replayer.device.gpu.maxBinding) return items;
  const read: NdArray[] = [];
  for (const item of items) read.push((await replayer.download(item)) as NdArray);
  return read;
}

/**
 * Returns what a plan needs to join items along an axis: one vector with all their elements, where
 * each starts in that vector, where each ends along the axis, and the shape of the result.
 */
export function pack(items: NdArray[], axis: number, isNew: boolean, replayer?: Replayer) {
  if (!items[0]) throw new InputError("the sequence is empty");
  const rank = items[0].shape.length + Number(isNew);
  if (axis < -rank || axis >= rank) {
    throw new InputError(`axis ${axis} does not exist in ${describe(items[0])}`);
  }
  axis = (axis + rank) % rank;
  // Exporters stand in for a missing part with an empty vector, whatever the rank.
  const filled = items.filter(({ shape }) => product(shape));
  const parts = filled.length ? filled : items;
  const withAxis = ({ shape }: NdArray, size: number) => shape.toSpliced(axis, isNew ? 0 : 1, size);
  const [first] = parts as [NdArray];
  const odd = parts.find(
    (x) =>
      x.type !== first.type ||
      x.shape.length + Number(isNew) !== rank ||
      `${withAxis(x, 0)}` !== `${withAxis(first, 0)}`,
  );
  if (odd) {
    throw new InputError(
      `${describe(first)} and ${describe(odd)} cannot be joined along axis ${axis}`,
    );
  }
  const [elements, starts] = endToEnd(parts, replayer);
  let end = 0;
  const ends = parts.map(({ shape }) => (end += isNew ? 1 : shape[axis]!));
  return [
    elements,
    integers("int32", [parts.length], starts),
    integers("int32", [parts.length], ends),
    integers("int64", [rank], withAxis(first, end)),
  ];
}

/** Joins arrays along their first axis. Returns nothing if copies of whole words cannot. */
export function concatenated(blocks: NdArray[], replayer?: Replayer): NdArray | undefined {
  const [{ type, shape }] = blocks as [NdArray];
  if (blocks.some((x) => x.type !== type || `${x.shape.slice(1)}` !== `${shape.slice(1)}`)) return;
  if (blocks.some((x) => !x.bytes) && blocks.slice(0, -1).some((x) => byteLength(x) % 4)) return;
  const length = blocks.reduce((sum, x) => sum + x.shape[0]!, 0);
  return { ...endToEnd(blocks, replayer)[0], shape: shape.with(0, length) };
}

/** Returns the arrays' elements as one vector, and where each starts: on the GPU, at a word. */
function endToEnd(arrays: NdArray[], replayer?: Replayer): [NdArray, number[]] {
  const [{ type }] = arrays as [NdArray];
  const [size, onGpu] = [bitsOf(type) / 8, arrays.some((x) => !x.bytes)];
  let end = 0;
  const lengths = arrays.map((x) => padded(byteLength(x), onGpu ? 4 : 1));
  const offsets = lengths.map((length) => (end += length) - length);
  const joined: NdArray = { type, shape: [end / size] };
  if (onGpu) {
    const [buffer, copies] = [(joined.buffer = replayer!.lease(end)), [] as Command[]];
    arrays.forEach((x, index) => {
      if (x.bytes) replayer!.device.write(buffer, x.bytes, offsets[index]);
      else copies.push([spanOf(x), buffer, offsets[index]!]);
    });
    replayer!.device.gpu.submit([copies]);
  } else if (type === "string") {
    joined.bytes = encodeStrings(arrays.flatMap((x) => decodeStrings(x.bytes!)));
  } else {
    const bytes = (joined.bytes = new Uint8Array(end));
    arrays.forEach((x, index) => bytes.set(x.bytes!, offsets[index]));
  }
  return [joined, offsets.map((offset) => offset / size)];
}
