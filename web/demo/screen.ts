// Shows on a canvas what the GPU draws.

const [MAP_READ, COPY_DST] = [1, 8];
const DRAWN_AND_COPIED = 16 | 1; // a texture's RENDER_ATTACHMENT and COPY_SRC

export interface Screen {
  format: GPUTextureFormat;
  /** Calls `draw` with the texture to draw into, and shows that. */
  show(draw: (target: GPUTexture) => void): Promise<void>;
}

export function canvasScreen(device: GPUDevice, canvas: HTMLCanvasElement): Screen {
  const context = canvas.getContext("webgpu") as unknown as GPUCanvasContext;
  const format = navigator.gpu.getPreferredCanvasFormat();
  context.configure({ device, format });
  return { format, show: async (draw) => draw(context.getCurrentTexture()) };
}

/**
 * Returns a screen for a software adapter, whose memory is the host's anyway. Chromium loses such
 * a device when it draws to a canvas itself. The canvas's width must be a multiple of 64.
 */
export function copyingScreen(device: GPUDevice, canvas: HTMLCanvasElement): Screen {
  const [{ width, height }, format] = [canvas, "rgba8unorm" as const];
  const texture = device.createTexture({ size: [width, height], format, usage: DRAWN_AND_COPIED });

  async function show(draw: (target: GPUTexture) => void): Promise<void> {
    draw(texture);
    const buffer = device.createBuffer({ size: 4 * width * height, usage: MAP_READ | COPY_DST });
    const encoder = device.createCommandEncoder();
    encoder.copyTextureToBuffer({ texture }, { buffer, bytesPerRow: 4 * width }, [width, height]);
    device.queue.submit([encoder.finish()]);
    await buffer.mapAsync(MAP_READ);
    const image = new ImageData(new Uint8ClampedArray(buffer.getMappedRange()), width);
    canvas.getContext("2d")!.putImageData(image, 0, 0);
    buffer.destroy();
  }

  return { format, show };
}
