// Holds a session's model and GPU memory. It runs one job at a time, and survives a device loss.

import { env } from "../env.js";
import { DeviceLostError, OutOfMemoryError, PywebError } from "../errors.js";
import { type Model, StartOver } from "../models/model.js";
import type { RunOptions } from "../options.js";
import { Device } from "./device.js";
import { Profiler } from "./profiler.js";
import { type Counts, Replayer } from "./replayer.js";
import { Run } from "./run.js";
import { gpuStages } from "./schema.js";
import { integers } from "./values.js";

type Work<T> = (run: Run, model: Model, replayer?: Replayer) => Promise<T>;

const releaseModel = ({ python, fallback }: Model) =>
  Promise.all([python?.release(), fallback?.release()]);

export class Executor {
  readonly counts: Counts = { programsCompiled: 0, dispatches: 0, readbacks: 0 };
  readonly profiler = new Profiler();
  model!: Model;
  replayer?: Replayer;
  isReleased = false;
  #last: Promise<unknown> = Promise.resolve();
  #draws = 0;
  readonly #seed = crypto.getRandomValues(new Uint32Array(1))[0]!;

  /** `open` returns the model for a device. `isShared` tells that a lost one can be replaced. */
  constructor(
    private readonly open: (device?: Device, signal?: AbortSignal) => Promise<Model>,
    private readonly isShared: boolean,
  ) {}

  /** Opens the model, and uploads the weights of its usual plans while their programs compile. */
  async start(device: Device | undefined, signal?: AbortSignal): Promise<void> {
    const model = await this.open(device, signal);
    const replayer = device && new Replayer(device, model, this.counts, this.profiler);
    try {
      const { first, all } = model.usual ?? { first: [], all: [] };
      for (const plan of first) {
        for (const stage of gpuStages(plan)) replayer?.compile(plan, stage).catch(() => {});
      }
      await replayer?.upload(all.flatMap(gpuStages), signal);
      await model.loaded?.();
      signal?.throwIfAborted();
    } catch (error) {
      replayer?.memory.close();
      await releaseModel(model);
      throw error;
    }
    [this.model, this.replayer] = [model, replayer];
  }

  /** Queues work to run after all earlier work. */
  enqueue<T>(work: Work<T>, options: RunOptions = {}): Promise<T> {
    if (this.isReleased) return Promise.reject(new PywebError("the session is released."));
    const result = this.#last.then(() => this.#perform(work, options));
    this.#last = result.catch(() => {});
    return result;
  }

  async release(): Promise<void> {
    this.isReleased = true;
    await this.#last;
    this.replayer?.memory.close();
    await releaseModel(this.model);
  }

  async #perform<T>(work: Work<T>, options: RunOptions): Promise<T> {
    const { signal } = options;
    const check = () => {
      signal?.throwIfAborted();
      if (options.terminate) throw new PywebError("the run was stopped, because terminate is set.");
    };
    check();
    if (this.replayer?.device.gpu.isLost) await this.#recover(signal);
    const { model, replayer } = this;
    const entropy = () => integers("uint32", [2], [this.#draws++, this.#seed]);
    const draws = this.#draws;
    for (;;) {
      try {
        return await work(new Run({ model, replayer, entropy, check, signal }), model, replayer);
      } catch (error) {
        if (error instanceof OutOfMemoryError && replayer) {
          // A buffer that could not be allocated invalidates every bind group that has it.
          replayer.memory.close();
          this.replayer = new Replayer(replayer.device, model, this.counts, this.profiler);
        }
        if (!(error instanceof StartOver)) throw error;
        this.#draws = draws;
      } finally {
        replayer?.finish();
      }
    }
  }

  async #recover(signal?: AbortSignal): Promise<void> {
    if (!this.isShared)
      throw new DeviceLostError("the app's device was lost. Create a new session.");
    const [device, old] = [await Device.shared(env.webgpu), this.model];
    if (!device) throw new DeviceLostError("the device was lost, and the browser offers no other.");
    await this.start(device, signal);
    await old.python?.release();
  }
}
