// Moves pictures on the GPU: from a camera or a photo into the model's input, and on to the canvas.

import { Tensor } from "../src/index.js";
import pixelsShader from "./pixels.wgsl";
import type { Screen } from "./screen.js";
import spotlightShader from "./spotlight.wgsl";

const [SIDE, CELLS] = [224, 7];
const [COPY_SRC, COPY_DST, UNIFORM, STORAGE] = [4, 8, 64, 128];
const COPIED_AND_SAMPLED = 2 | 4 | 16; // a texture's COPY_DST, TEXTURE_BINDING, RENDER_ATTACHMENT

export class Frames {
  /** The model's input, and the tensor for its output. */
  readonly pixels: Tensor;
  readonly heat: Tensor;
  readonly #strength: GPUBuffer;
  readonly #scaling: GPUComputePipeline;
  readonly #drawing: GPURenderPipeline;
  #texture?: GPUTexture;

  constructor(
    private readonly device: GPUDevice,
    private readonly screen: Screen,
  ) {
    const tensor = (dims: number[]) => {
      const size = 16 * Math.ceil(dims.reduce((a, b) => a * b) / 4);
      const buffer = device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST });
      return Tensor.fromGpuBuffer(buffer, { dims });
    };
    [this.pixels, this.heat] = [tensor([1, 3, SIDE, SIDE]), tensor([1, CELLS, CELLS])];
    this.#strength = device.createBuffer({ size: 4, usage: UNIFORM | COPY_DST });
    const compute = { module: device.createShaderModule({ code: pixelsShader }) };
    this.#scaling = device.createComputePipeline({ layout: "auto", compute });
    const module = device.createShaderModule({ code: spotlightShader });
    const fragment = { module, targets: [{ format: screen.format }] };
    this.#drawing = device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment });
  }

  /** Makes a picture the current frame, and fills `pixels` from it. */
  take(source: ImageBitmap): void {
    const { device } = this;
    const size = [source.width, source.height];
    if (this.#texture?.width !== size[0] || this.#texture?.height !== size[1]) {
      this.#texture?.destroy();
      this.#texture = device.createTexture({
        size,
        format: "rgba8unorm",
        usage: COPIED_AND_SAMPLED,
      });
    }
    device.queue.copyExternalImageToTexture({ source }, { texture: this.#texture! }, size);
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(this.#scaling);
    pass.setBindGroup(0, this.#bind(this.#scaling, [this.pixels.gpuBuffer]));
    pass.dispatchWorkgroups(SIDE / 8, SIDE / 8);
    pass.end();
    device.queue.submit([encoder.finish()]);
  }

  /** Draws the current frame, lit by `heat` or as it is. */
  async draw({ isLit }: { isLit: boolean }): Promise<void> {
    this.device.queue.writeBuffer(this.#strength, 0, Float32Array.of(Number(isLit)));
    if (this.#texture) await this.screen.show((target) => this.#drawInto(target));
  }

  #drawInto(target: GPUTexture): void {
    const { device } = this;
    const [encoder, view] = [device.createCommandEncoder(), target.createView()];
    const colorAttachments = [{ view, loadOp: "clear", storeOp: "store" }] as const;
    const pass = encoder.beginRenderPass({ colorAttachments: [...colorAttachments] });
    pass.setPipeline(this.#drawing);
    pass.setBindGroup(0, this.#bind(this.#drawing, [this.heat.gpuBuffer, this.#strength]));
    pass.draw(3);
    pass.end();
    device.queue.submit([encoder.finish()]);
  }

  #bind(pipeline: GPUComputePipeline | GPURenderPipeline, buffers: object[]): GPUBindGroup {
    const resources = [
      this.#texture!.createView(),
      this.device.createSampler({ magFilter: "linear", minFilter: "linear" }),
      ...buffers.map((buffer) => ({ buffer: buffer as GPUBuffer })),
    ];
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    return this.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
  }
}
