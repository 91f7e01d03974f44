// Times the dispatches of one session, while the app asks for that.

import type { Submissions } from "../../../pyweb/devices/browser.js";
import { env, type KernelTime } from "../env.js";
import type { Device } from "./device.js";
import type { Dispatch } from "./schema.js";

const isOnForAll = () => (env.webgpu.profiling.mode ?? env.webgpu.profilingMode) === "default";

export class Profiler {
  /** Is set between `startProfiling` and `endProfiling`. */
  times?: KernelTime[];
  #origin?: bigint;

  get isOn(): boolean {
    return Boolean(this.times) || isOnForAll();
  }

  /** Submits the commands of some dispatches, and waits for their times. */
  async submit(device: Device, submissions: Submissions, dispatches: readonly Dispatch[]) {
    const stamps = await device.time(submissions);
    const kernelIds = submissions.flat().flatMap((command) => command[4] ?? []);
    kernelIds.forEach((kernelId, index) => {
      const { program, kernel = `program ${program}`, nodes = [] } = dispatches[kernelId]!;
      const since = (stamp: bigint) => Number(stamp - (this.#origin ??= stamp));
      const time: KernelTime = {
        version: 1,
        kernelId,
        kernelType: nodes.map(([type]) => type).join(" "),
        kernelName: nodes.at(-1)?.[1] ?? "",
        programName: kernel,
        startTime: since(stamps[2 * index]!),
        endTime: since(stamps[2 * index + 1]!),
        inputsMetadata: [],
        outputsMetadata: [],
      };
      this.times?.push(time);
      if (isOnForAll()) (env.webgpu.profiling.ondata ?? console.log)(time);
    });
  }
}
