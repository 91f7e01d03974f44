// Converts between images and arrays of numbers, with onnxruntime-web's options.

import { InputError } from "./errors.js";

export type ImageFormat = "RGB" | "RGBA" | "BGR" | "RBG";

export interface ImageOptions {
  /** The default is "NCHW". */
  tensorLayout?: "NCHW" | "NHWC";
  /** An element is (byte + bias) / mean, by default byte / 255. An array has one for each of RGBA. */
  norm?: { bias?: number | readonly number[]; mean?: number | readonly number[] };
}

export interface FromImageOptions extends ImageOptions {
  /** The tensor's channels. The default is "RGB". */
  tensorFormat?: ImageFormat;
  /** The default is "float32". With "uint8", `norm.mean` is 1 by default. */
  dataType?: "float32" | "uint8";
  resizedWidth?: number;
  resizedHeight?: number;
  /** These have no effect. */
  width?: number;
  height?: number;
}

export interface ToImageOptions extends ImageOptions {
  /** The tensor's channels. The default is "RGB", or "RGBA" for four. A single one is grey. */
  format?: ImageFormat;
}

type Visit = (element: number, byte: number, bias: number, mean: number) => void;

/** Calls `visit` with each element's index in the tensor, and in the image's bytes. */
function eachElement(
  pixels: number,
  channels: string,
  { tensorLayout, norm, isBytes }: ImageOptions & { isBytes: boolean },
  visit: Visit,
): void {
  [...channels].forEach((letter, channel) => {
    const byte = "RGBA".indexOf(letter);
    if (byte < 0) throw new InputError(`"${channels}" is no format of an image.`);
    const own = (x?: number | readonly number[]) => (typeof x === "object" ? x[byte] : x);
    const [bias, mean] = [own(norm?.bias) ?? 0, own(norm?.mean) ?? (isBytes ? 1 : 255)];
    const [first, step] =
      tensorLayout === "NHWC" ? [channel, channels.length] : [channel * pixels, 1];
    for (let at = 0; at < pixels; at++) visit(first + at * step, 4 * at + byte, bias, mean);
  });
}

/** @internal Returns an image's elements, and their shape. */
export async function readImage(image: ImageBitmapSource | string, options: FromImageOptions) {
  const { tensorFormat = "RGB", resizedWidth, resizedHeight } = options;
  let pixels = image as ImageData;
  if (!pixels.data || resizedWidth || resizedHeight) {
    try {
      const source = typeof image === "string" ? await (await fetch(image)).blob() : image;
      const bitmap = await createImageBitmap(source);
      const [width, height] = [resizedWidth ?? bitmap.width, resizedHeight ?? bitmap.height];
      const context = new OffscreenCanvas(width, height).getContext("2d")!;
      context.imageSmoothingQuality = "high";
      context.drawImage(bitmap, 0, 0, width, height);
      bitmap.close();
      pixels = context.getImageData(0, 0, width, height);
    } catch (error) {
      throw new InputError(`the image cannot be read: ${(error as Error).message}`);
    }
  }
  const [{ width, height, data: bytes }, channels] = [pixels, tensorFormat.length];
  const isBytes = options.dataType === "uint8";
  const data = new (isBytes ? Uint8ClampedArray : Float32Array)(width * height * channels);
  eachElement(width * height, tensorFormat, { ...options, isBytes }, (at, byte, bias, mean) => {
    data[at] = (bytes[byte]! + bias) / mean;
  });
  const isLast = options.tensorLayout === "NHWC";
  return { data, dims: isLast ? [1, height, width, channels] : [1, channels, height, width] };
}

/** @internal Reverses `readImage`, for the first image of a batch. */
export function writeImage(
  data: ArrayLike<number>,
  dims: readonly number[],
  options: ToImageOptions,
): ImageData {
  const [, a = 0, b = 0, c = 0] = dims;
  const [channels, height, width] = options.tensorLayout === "NHWC" ? [c, a, b] : [a, b, c];
  const formats = channels === 1 ? [..."RGB"] : [options.format ?? (channels > 3 ? "RGBA" : "RGB")];
  if (dims.length !== 4 || formats[0]!.length !== channels) {
    throw new InputError(`[${dims.join(", ")}] is no image of ${formats.join("")} in this layout.`);
  }
  const [image, isBytes] = [new ImageData(width, height), data instanceof Uint8Array];
  image.data.fill(255);
  for (const format of formats) {
    eachElement(width * height, format, { ...options, isBytes }, (at, byte, bias, mean) => {
      image.data[byte] = data[at]! * mean - bias;
    });
  }
  return image;
}
