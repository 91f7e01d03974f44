// A model that `pyweb export` has written: all of its plans, and its weights in shards.

import { DeviceError, InputError, ModelError, UnsupportedError } from "../errors.js";
import type { Device } from "../executor/device.js";
import type { ExportedPlan, Plan, PlanFile } from "../executor/schema.js";
import { describe, element, type NdArray, type Values } from "../executor/values.js";
import { loadGeneration } from "../generation/generate.js";
import { NO_ADAPTER, type SessionOptions } from "../options.js";
import { ExportFiles } from "./files.js";
import { checkKinds, parseManifest, unreadable } from "./manifest.js";
import type { Model, Sink } from "./model.js";
import type { Range } from "./wire.js";

const SHARDS_AT_ONCE = 4;

const phrase = ({ name, min, max, step = 1 }: Range) =>
  `${name} from ${min} ${max === null ? "up" : `to ${max}`}` +
  (step > 1 ? `, in ${min % step ? "steps" : "multiples"} of ${step}` : "");

function checkRanges(ranges: readonly Range[], feeds: Values): void {
  for (const range of ranges) {
    for (const [name, axis] of range.places) {
      const array = feeds.get(name) as NdArray | null;
      const size = Number(axis === null ? array && element(array) : array?.shape[axis]);
      const { min, max, step = 1 } = range;
      if (array && (size < min || size > (max ?? size) || (size - min) % step)) {
        const what = `${axis === null ? "" : `axis ${axis} of `}input '${name}'`;
        throw new InputError(`${what} is ${size}, but the export takes ${phrase(range)}.`);
      }
    }
  }
}

/** Returns a function that opens the export for a device, and the same version for a later one. */
export function exportedModel(url: string, options: SessionOptions) {
  return openExport.bind(null, new ExportFiles(url, options.cache !== false), options);
}

async function openExport(
  files: ExportFiles,
  { onProgress, variants }: SessionOptions,
  device?: Device,
  signal?: AbortSignal,
): Promise<Model> {
  const { url } = files;
  const manifest = await parseManifest(url, await files.manifest(signal));
  const { inputs, outputs, ranges, fixed, entry, decoder: described, shards } = manifest;
  if (!device) {
    const { fallback } = manifest;
    if (!fallback) throw new DeviceError(`this export runs only on WebGPU, and ${NO_ADAPTER}`);
    const { openShipped } = await import("./fallback.js").catch((cause) => {
      throw new ModelError("pyweb.fallback.js cannot be loaded from beside pyweb.js.", { cause });
    });
    const report = (loaded: number, total: number) => onProgress?.(url, loaded, total);
    return {
      ...(await openShipped(files, fallback, report, signal)),
      inputs,
      outputs,
      isOfflineCopy: files.isOfflineCopy,
      entry: async (feeds, wanted) => (checkRanges(ranges, feeds), { name: "", outputs: wanted }),
      loaded: () => files.commit(Object.values(fallback).flat()),
    };
  }
  const { gpu } = device;
  const isOld = manifest.version === 1;
  // A decoder's code is loaded now, while the server is known to be there.
  const { version1 } = described || isOld ? await loadGeneration() : {};
  const decoder = described && ("steps" in described ? described : version1!.upgraded(described));
  const isSoftware =
    variants?.includes("software") || (gpu.isSoftware && !variants?.includes("hardware"));
  const planFile = await files.read(manifest.plans[isSoftware ? "software" : "hardware"], signal);
  const unzipped = new Blob([planFile]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { programs, plans: all }: PlanFile = await new Response(unzipped).json();
  if (isOld && !version1!.fits(manifest, all)) throw unreadable(url);

  const byName = new Map<string, (Plan & ExportedPlan)[]>();
  const usual = new Map<string, Plan>(); // of each portable plan, the form that will be chosen
  for (const stored of all) {
    const plan = { ...stored, programs };
    const isSupported = plan.features.every((name) => gpu.features.includes(name));
    if (!isSupported || (plan.adapter ?? gpu.name) !== gpu.name) continue;
    checkKinds(url, plan);
    byName.set(plan.name, [...(byName.get(plan.name) ?? []), plan]);
    if (plan.isUsual && !usual.has(plan.name)) usual.set(plan.name, plan);
  }
  const starts = decoder?.steps.filter((x) => x.givesLogits).map((x) => x.name) ?? [entry];

  async function load(weights: Map<string, number>, signal: AbortSignal | undefined, sink: Sink) {
    const waiting = shards.filter(({ parts }) => parts.some(([name]) => weights.has(name)));
    const total = waiting.reduce((sum, { size }) => sum + size, 0);
    const present = new Set(waiting.flatMap(({ parts }) => parts.map(([name]) => name)));
    for (const name of weights.keys()) {
      if (!present.has(name)) throw new ModelError(`${url} has no shard with the weight ${name}.`);
    }
    const failed = new AbortController();
    const either = signal ? AbortSignal.any([signal, failed.signal]) : failed.signal;
    let loaded = 0;
    const report = (size: number) => onProgress?.(url, (loaded += size), total);
    const work = async () => {
      for (let shard; !either.aborted && (shard = waiting.shift());) {
        const data = await files.read(shard, either, report);
        let end = 0;
        const parts: Parameters<Sink>[0] = shard.parts.map(([name, offset, size]) => [
          name,
          offset,
          data.subarray(end, (end += size)),
        ]);
        await sink(parts.filter(([name]) => weights.has(name)));
      }
    };
    const workers = Array.from({ length: SHARDS_AT_ONCE }, () =>
      work().catch((x) => failed.abort(x)),
    );
    await Promise.all(workers);
    either.throwIfAborted();
  }

  return {
    inputs,
    outputs,
    usual: {
      all: [...byName.values()].flat().filter((plan) => plan.isUsual),
      first: starts.flatMap((name) => usual.get(name) ?? []),
    },
    deciding: [
      ...fixed.map(([name]) => name),
      ...ranges.flatMap(({ places }) =>
        places.flatMap(([name, axis]) => (axis === null ? name : [])),
      ),
    ],
    async entry(feeds) {
      checkRanges(ranges, feeds);
      return { name: entry, outputs: outputs.map(({ name }) => name) };
    },
    async decoder() {
      if (decoder) return decoder;
      throw new UnsupportedError(
        "generate needs a decoder with input_ids, past_key_values.* and logits.",
      );
    },
    async step({ oneToken, candidates }) {
      const steps = decoder!.steps.filter((x) => x.oneToken === oneToken);
      const drawing = steps.find((x) => candidates && candidates <= (x.candidates ?? 0));
      return drawing ?? steps.find((x) => x.givesLogits)!;
    },
    plans: (name) => byName.get(name) ?? [],
    load,
    isOfflineCopy: files.isOfflineCopy,
    loaded: () => files.commit([...Object.values(manifest.plans), ...shards]),
    refusal(feeds) {
      const fed = [...feeds].flatMap(([name, x]) =>
        x && "shape" in x ? `'${name}' ${describe(x)}` : [],
      );
      const values = fixed.map(
        ([name, x]) => `${name} only as [${x.elements.slice(0, 16).join(", ")}]`,
      );
      const taken =
        [...ranges.map(phrase), ...values, ...(manifest.leftOut ?? [])].join("; ") ||
        "only the shapes of its sample";
      return new InputError(
        `the export has no plan for ${fed.slice(0, 8).join(", ")}. ` +
          `As far as the model does, it takes ${taken}.`,
      );
    },
  };
}
