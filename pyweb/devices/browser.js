// The browser half of devices/browser.py. A call from Python costs about as much as twenty
// dispatches, so every loop over dispatches is on this side.

const isCopy = (command) => command.length === 3;

class Gpu {
  // WebGPU reports most errors later. Each is kept until the next readback, which throws it.
  #checks = [];
  #lost = null;
  #layouts = new Map();

  static async open() {
    const adapter = await globalThis.navigator?.gpu?.requestAdapter({
      powerPreference: "high-performance",
    });
    if (!adapter) return undefined;
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    const device = await adapter.requestDevice({
      requiredLimits: { maxBufferSize, maxStorageBufferBindingSize },
      requiredFeatures: ["timestamp-query", "shader-f16", "subgroups"].filter((name) =>
        adapter.features.has(name),
      ),
    });
    return new Gpu(device);
  }

  constructor(device) {
    const info = device.adapterInfo;
    this.device = device;
    this.name = info.description || `${info.vendor} ${info.architecture}`.trim() || "WebGPU";
    this.isSoftware = info.isFallbackAdapter || /swiftshader|llvmpipe/i.test(this.name);
    this.canTime = device.features.has("timestamp-query");
    this.features = [...device.features]
      .map((name) => name.replace("shader-", ""))
      .filter((name) => name === "f16" || name === "subgroups");
    this.maxBinding = Math.min(
      device.limits.maxBufferSize,
      device.limits.maxStorageBufferBindingSize,
      2 ** 32 - 256,
    );
    device.lost.then(({ message }) => (this.#lost = message));
  }

  #checked(filter, work) {
    this.device.pushErrorScope(filter);
    try {
      return work();
    } finally {
      this.#checks.push(this.device.popErrorScope().then((error) => error && [filter, error]));
    }
  }

  async #settled(work) {
    const checks = this.#checks.splice(0);
    const [outcome] = await Promise.allSettled([work]);
    const failure = (await Promise.all(checks)).find(Boolean);
    const fail = (name, message) => Object.assign(new Error(message), { name });
    if (this.#lost !== null) throw fail("lost", this.#lost);
    if (failure) throw fail(failure[0], failure[1].message);
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }

  createBuffer(size, role) {
    const { STORAGE, UNIFORM, MAP_READ, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const usage = { storage: STORAGE | COPY_SRC, uniform: UNIFORM, readback: MAP_READ }[role];
    return this.#checked("out-of-memory", () =>
      this.device.createBuffer({ size, usage: usage | COPY_DST }),
    );
  }

  sizeOf(buffer) {
    const needed = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return buffer instanceof GPUBuffer && (buffer.usage & needed) === needed ? buffer.size : 0;
  }

  write(buffer, offset, memory) {
    const view = memory.getBuffer("u8");
    try {
      this.device.queue.writeBuffer(buffer, offset, view.data);
    } finally {
      view.release();
    }
  }

  flush() {
    return this.#settled(this.device.queue.onSubmittedWorkDone());
  }

  #layout(bindings) {
    const key = bindings.join();
    if (!this.#layouts.has(key)) {
      const entries = bindings.map((type, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type },
      }));
      const group = this.device.createBindGroupLayout({ entries });
      this.#layouts.set(key, [
        group,
        this.device.createPipelineLayout({ bindGroupLayouts: [group] }),
      ]);
    }
    return this.#layouts.get(key);
  }

  compile(shaders) {
    const programs = shaders.map(async ([source, bindings, features]) => {
      const code = features.map((name) => `enable ${name}; `).join("") + source;
      const [group, layout] = this.#layout(bindings);
      const module = this.#checked("validation", () => this.device.createShaderModule({ code }));
      const pipeline = await this.device.createComputePipelineAsync({
        layout,
        compute: { module },
      });
      return { pipeline, group };
    });
    return this.#settled(Promise.all(programs));
  }

  bind(program, spans) {
    const entries = spans.map(([buffer, offset, size], binding) => ({
      binding,
      resource: { buffer, offset, size },
    }));
    return this.device.createBindGroup({ layout: program.group, entries });
  }

  // A command is a dispatch, [program, group, x, y], or a copy, [[source, start, size], target, offset].
  #encode(encoder, commands, timestampWrites) {
    let pass = null;
    for (const command of commands) {
      if (isCopy(command)) {
        const [[source, start, size], target, offset] = command;
        pass?.end();
        pass = null;
        encoder.copyBufferToBuffer(source, start, target, offset, size);
      } else {
        const [program, group, x, y] = command;
        pass ??= encoder.beginComputePass({ timestampWrites });
        pass.setPipeline(program.pipeline);
        pass.setBindGroup(0, group);
        pass.dispatchWorkgroups(x, y);
      }
    }
    pass?.end();
  }

  submit(commands, copies) {
    this.#checked("validation", () => {
      const encoder = this.device.createCommandEncoder();
      this.#encode(encoder, commands ?? []);
      this.#encode(encoder, copies);
      this.device.queue.submit([encoder.finish()]);
    });
  }

  stamp(commands, into, offset) {
    this.#checked("validation", () => {
      const querySet = this.device.createQuerySet({ type: "timestamp", count: 2 });
      const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
      const resolved = this.device.createBuffer({ size: 16, usage });
      const encoder = this.device.createCommandEncoder();
      const writes = { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 };
      for (const command of commands) {
        this.#encode(encoder, [command], writes);
        if (isCopy(command)) continue;
        encoder.resolveQuerySet(querySet, 0, 2, resolved, 0);
        encoder.copyBufferToBuffer(resolved, 0, into, offset, 16);
        offset += 16;
      }
      this.device.queue.submit([encoder.finish()]);
      resolved.destroy();
      querySet.destroy();
    });
  }

  // Pyodide keeps the proxy of `targets`, a list of bytearrays, until the promise settles.
  async read(buffer, size, targets) {
    await this.#settled(buffer.mapAsync(GPUMapMode.READ, 0, size));
    const mapped = new Uint8Array(buffer.getMappedRange(0, size));
    for (let index = 0, at = 0; index < targets.length; index++) {
      const target = targets.get(index);
      const view = target.getBuffer("u8");
      view.data.set(mapped.subarray(at, (at += view.data.length)));
      view.release();
      target.destroy();
    }
    buffer.unmap();
  }
}

// oxlint-disable-next-line no-unused-expressions -- the last value is what Python receives
Gpu;
