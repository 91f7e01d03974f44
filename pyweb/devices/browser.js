// WebGPU in the browser, for devices/browser.py and for the executor in web/. A call from Python
// costs about as much as twenty dispatches, so every loop over dispatches is on this side.

const COUNT_BYTES = 4;
// Node's binding defines neither GPUBufferUsage nor GPUMapMode.
const [MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE, QUERY_RESOLVE] = [1, 4, 8, 64, 128, 512];
const COMPUTE = 4;
// These GPUs emulate dot4I8Packed, at twice the cost of floats. See dot_products.py.
const WITHOUT_DOT4 = /apple|metal|\b(gcn-\d|rdna-1|gen-([789]|11)|kepler|maxwell)\b/i;
const MOST_QUERIES = 4096; // in a set
const LARGEST_SUBGROUP = 64;
const isCopy = (command) => command.length === 3;
const fail = (name, message) => Object.assign(new Error(message), { name });

// Firefox looks for finished work only every 100 ms, and whenever something is submitted.
const NEEDS_NUDGING = /Firefox/.test(globalThis.navigator?.userAgent);

/** Submits empty command buffers until a promise settles. More of them would only queue up. */
function nudge(device, promise) {
  const timer = setInterval(() => device.queue.submit([device.createCommandEncoder().finish()]), 1);
  return promise.finally(() => clearInterval(timer));
}

/** Returns the features of an adapter's matrix units, as features.py spells them. */
const matrixFeatures = (info) =>
  [...info.subgroupMatrixConfigs].flatMap((x) =>
    [0, LARGEST_SUBGROUP].map((least) => {
      const subgroup = Math.max(x.maxSubgroupSize ?? info.subgroupMaxSize, least);
      return `matrix:${x.componentType}:${x.resultComponentType}:${x.M}x${x.N}x${x.K}:${subgroup}`;
    }),
  );

export class Gpu {
  #known; // the optional features, from features.json
  // WebGPU reports most errors later. Each is kept until the next readback, which throws it.
  #checks = [];
  #lost = null;
  #layouts = new Map();
  // Each submission ends with `#count`, a dispatch that increments the word `#completed`.
  #count;
  #completed;
  #submitted = 0;
  #excused = 0; // submissions up to this one may have been dropped for an error that was thrown

  static async open(countShader, known, choice = {}) {
    const { powerPreference = "high-performance", forceFallbackAdapter } = choice;
    const adapter =
      choice.adapter ??
      (await globalThis.navigator?.gpu?.requestAdapter({ powerPreference, forceFallbackAdapter }));
    if (!adapter) return undefined;
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    const device = await adapter.requestDevice({
      requiredLimits: { maxBufferSize, maxStorageBufferBindingSize },
      requiredFeatures: ["timestamp-query", ...Object.values(known).map((x) => x.webgpu)].filter(
        (name) => adapter.features.has(name),
      ),
    });
    return new Gpu(device, countShader, known, adapter.info);
  }

  // In Node, only the adapter's own `info` lists its matrix units.
  constructor(device, countShader, known, info = device.adapterInfo) {
    this.device = device;
    this.name = info.description || `${info.vendor} ${info.architecture}`.trim() || "WebGPU";
    this.isSoftware = info.isFallbackAdapter || /swiftshader|llvmpipe/i.test(this.name);
    this.canTime = device.features.has("timestamp-query");
    this.#known = known;
    this.features = Object.keys(known)
      .filter((name) => device.features.has(known[name].webgpu))
      .flatMap((name) => (name === "matrix" ? matrixFeatures(info) : name));
    // Firefox and Safari do not reveal the GPU's architecture.
    const { gpu, platform } = globalThis.navigator ?? {};
    const isSlow =
      /Mac|iP/.test(platform) || WITHOUT_DOT4.test(`${info.architecture} ${info.description}`);
    if (gpu?.wgslLanguageFeatures?.has("packed_4x8_integer_dot_product") && !isSlow) {
      this.features.push("dot4");
    }
    this.maxBinding = Math.min(
      device.limits.maxBufferSize,
      device.limits.maxStorageBufferBindingSize,
      2 ** 32 - 256,
    );
    device.lost.then(({ message }) => (this.#lost = message));
    const [group, layout] = this.#layout(["storage"]);
    const module = device.createShaderModule({ code: countShader });
    const pipeline = device.createComputePipeline({ layout, compute: { module } });
    this.#completed = [this.createBuffer(COUNT_BYTES, "storage"), 0, COUNT_BYTES];
    this.#count = [{ pipeline }, this.bind({ group }, [this.#completed]), 1, 1];
  }

  get isLost() {
    return this.#lost !== null;
  }

  #checked(filter, work) {
    this.device.pushErrorScope(filter);
    try {
      return work();
    } finally {
      const found = (error) => error && [filter, error];
      // Chromium rejects this when its GPU process has ended, before it reports the loss.
      const dropped = ({ message }) => void (this.#lost ??= message);
      this.#checks.push(this.device.popErrorScope().then(found, dropped));
    }
  }

  async #settled(work) {
    const checks = this.#checks.splice(0);
    const [outcome] = await Promise.allSettled([work]);
    const failure = (await Promise.all(checks)).find(Boolean);
    if (this.#lost !== null) throw fail("lost", this.#lost);
    if (failure) {
      this.#excused = this.#submitted;
      this.device.queue.writeBuffer(this.#completed[0], 0, Uint32Array.of(this.#submitted));
      throw fail(failure[0], failure[1].message);
    }
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }

  /** Waits for a promise that the GPU's progress settles. */
  #finished(work) {
    return this.#settled(NEEDS_NUDGING ? nudge(this.device, work) : work);
  }

  createBuffer(bytes, role) {
    const size = role === "readback" ? bytes + COUNT_BYTES : bytes;
    const usage = { storage: STORAGE | COPY_SRC, uniform: UNIFORM, readback: MAP_READ }[role];
    return this.#checked("out-of-memory", () =>
      this.device.createBuffer({ size, usage: usage | COPY_DST }),
    );
  }

  sizeOf(buffer) {
    const needed = STORAGE | COPY_SRC | COPY_DST;
    return (buffer?.usage & needed) === needed ? buffer.size : 0;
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
    return this.#finished(this.device.queue.onSubmittedWorkDone());
  }

  #layout(bindings) {
    const key = bindings.join();
    if (!this.#layouts.has(key)) {
      const entries = bindings.map((type, binding) => ({
        binding,
        visibility: COMPUTE,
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
      const directives = features.map((name) => this.#known[name.split(":")[0]].directive);
      const code = [...directives, source].join(" ");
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

  /** Submits what `encode` adds to an encoder, then the count, and then the copies `after`. */
  #submitOne(encode, after = []) {
    const encoder = this.device.createCommandEncoder();
    encode(encoder);
    this.#encode(encoder, [this.#count, ...after]);
    this.device.queue.submit([encoder.finish()]);
    this.#submitted++;
  }

  /** Submits lists of commands. With `into`, the spans and the count are then copied there. */
  submit(submissions, spans, into) {
    let end = 0;
    const sources = into ? [...spans, this.#completed] : [];
    const copies = sources.map((span) => [span, into, (end += span[2]) - span[2]]);
    this.#checked("validation", () =>
      (submissions ?? [[]]).forEach((commands, index, all) =>
        this.#submitOne(
          (encoder) => this.#encode(encoder, commands),
          index === all.length - 1 ? copies : [],
        ),
      ),
    );
    return this.#submitted;
  }

  /** Maps a readback buffer, checks the count after its `size` bytes, and calls `use`. */
  async mapped(buffer, size, receipt, use) {
    await this.#finished(buffer.mapAsync(MAP_READ, 0, size + COUNT_BYTES));
    try {
      const mapped = buffer.getMappedRange(0, size + COUNT_BYTES);
      const completed = new DataView(mapped).getUint32(size, true);
      if (completed !== receipt % 2 ** 32 && receipt > this.#excused) {
        throw fail("lost", (this.#lost = "it did not finish all of its commands."));
      }
      return use(mapped);
    } finally {
      buffer.unmap();
    }
  }

  // Pyodide keeps the proxy of `targets`, a list of bytearrays, until the promise settles.
  read(buffer, size, receipt, targets) {
    return this.mapped(buffer, size, receipt, (mapped) => {
      for (let index = 0, at = 0; index < targets.length; index++) {
        const target = targets.get(index);
        const view = target.getBuffer("u8");
        view.data.set(new Uint8Array(mapped, at, view.data.length));
        at += view.data.length;
        view.release();
        target.destroy();
      }
    });
  }

  /** Submits commands, each dispatch between two timestamps, and returns their query sets. */
  stamp(submissions) {
    const total = 2 * submissions.flat().filter((command) => !isCopy(command)).length;
    const sets = Array.from({ length: Math.ceil(total / MOST_QUERIES) }, (_, index) => {
      const count = Math.min(total - index * MOST_QUERIES, MOST_QUERIES);
      return this.device.createQuerySet({ type: "timestamp", count });
    });
    let query = 0;
    const encode = (encoder, command) => {
      this.#encode(encoder, [command], {
        querySet: sets[Math.floor(query / MOST_QUERIES)],
        beginningOfPassWriteIndex: query % MOST_QUERIES,
        endOfPassWriteIndex: (query % MOST_QUERIES) + 1,
      });
      query += isCopy(command) ? 0 : 2;
    };
    this.#checked("validation", () => {
      for (const commands of submissions) {
        this.#submitOne((encoder) => commands.forEach((command) => encode(encoder, command)));
      }
    });
    return sets;
  }

  /** Returns the timestamps. On Metal they can be resolved only once their passes are done. */
  async readStamps(sets) {
    await this.flush();
    const size = sets.reduce((sum, set) => sum + 8 * set.count, 0);
    const usage = QUERY_RESOLVE | COPY_SRC;
    const resolved = this.device.createBuffer({ size, usage });
    const readback = this.createBuffer(size, "readback");
    this.#submitOne((encoder) =>
      sets.forEach((set, index) =>
        encoder.resolveQuerySet(set, 0, set.count, resolved, 8 * MOST_QUERIES * index),
      ),
    );
    const receipt = this.submit(null, [[resolved, 0, size]], readback);
    try {
      return await this.mapped(readback, size, receipt, (mapped) => [
        ...new BigInt64Array(mapped, 0, size / 8),
      ]);
    } finally {
      for (const used of [...sets, resolved, readback]) used.destroy();
    }
  }
}
