// Turns a visitor's photo into the opaque square that the model takes.

const LONGEST_SIDE = 1024; // of a photo on the GPU

export async function readPhoto(file: Blob, name: string): Promise<ImageBitmap> {
  return createImageBitmap(file).catch(() => {
    throw new Error(`${name} is no picture that this browser can read.`);
  });
}

/** Returns the middle square of a photo, or with `isWhole` all of it. White shows behind it. */
export function square(photo: ImageBitmap, { isWhole }: { isWhole: boolean }): ImageBitmap {
  const covered = (isWhole ? Math.max : Math.min)(photo.width, photo.height);
  const side = Math.min(covered, LONGEST_SIDE);
  const [width, height] = [(photo.width * side) / covered, (photo.height * side) / covered];
  const context = new OffscreenCanvas(side, side).getContext("2d", { willReadFrequently: true })!;
  context.fillStyle = "white";
  context.fillRect(0, 0, side, side);
  context.imageSmoothingQuality = "high";
  context.drawImage(photo, (side - width) / 2, (side - height) / 2, width, height);
  return context.canvas.transferToImageBitmap();
}
