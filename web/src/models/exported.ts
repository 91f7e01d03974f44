// A model that `pyweb export` has written: all of its plans, and its weights in shards.

import { DeviceError, InputError, ModelError, UnsupportedError } from "../errors.js";
import type { Device } from "../executor/device.js";
import type { Plan, Program } from "../executor/schema.js";
import { describe, element, type NdArray, type Values } from "../executor/values.js";
import { NO_ADAPTER, type SessionOptions } from "../options.js";
import { ExportFiles, type HashedFile } from "./files.js";
import type { Decoder, Model, Sink, Step, ValueInfo } from "./model.js";
import { upgraded, type Version1Decoder } from "./version1.js";

const SHARDS_AT_ONCE = 4;

interface Range {
  name: string;
  min: number;
  max: number | null;
  /** Inputs, each with the axis that has this size, or with null if it is the number itself. */
  places: [input: string, axis: number | null][];
}

interface Manifest {
  format: string;
  version: number;
  inputs: ValueInfo[];
  outputs: ValueInfo[];
  ranges: Range[];
  fixed: [input: string, { elements: string[] }][];
  entry: string;
  decoder: (Decoder & { steps: Step[] }) | Version1Decoder | null;
  plans: Record<"hardware" | "software", HashedFile>;
  shards: (HashedFile & { parts: [weight: string, offset: number, size: number][] })[];
}

interface PlanFile {
  programs: Program[];
  plans: (Plan & { features: string[]; adapter: string | null; isUsual: boolean })[];
}

function parseManifest(url: string, text: string): Manifest {
  let reason = "its format is not pyweb-model";
  try {
    const manifest: Manifest = JSON.parse(text);
    if (manifest.format === "pyweb-model") {
      if ([1, 2].includes(manifest.version)) return manifest;
      reason = `its version is ${manifest.version}, and not 1 or 2`;
    }
  } catch {
    reason = "it is not JSON. Name the model.json that pyweb export wrote";
  }
  throw new ModelError(`${url} is no export that pyweb can read: ${reason}.`);
}

const phrase = ({ name, min, max }: Range) =>
  `${name} from ${min} ${max === null ? "up" : `to ${max}`}`;

function checkRanges(ranges: readonly Range[], feeds: Values): void {
  for (const range of ranges) {
    for (const [name, axis] of range.places) {
      const array = feeds.get(name) as NdArray | null;
      const size = Number(axis === null ? array && element(array) : array?.shape[axis]);
      if (array && (size < range.min || size > (range.max ?? size))) {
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
  if (!device) throw new DeviceError(`an export runs only on WebGPU, and ${NO_ADAPTER}`);
  const [{ gpu }, { url }] = [device, files];
  const manifest = parseManifest(url, await files.manifest(signal));
  const { inputs, outputs, ranges, fixed, entry, decoder: stored, shards } = manifest;
  const decoder = stored && ("steps" in stored ? stored : upgraded(stored));
  const isSoftware =
    variants?.includes("software") || (gpu.isSoftware && !variants?.includes("hardware"));
  const planFile = await files.read(manifest.plans[isSoftware ? "software" : "hardware"], signal);
  const unzipped = new Blob([planFile]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { programs, plans: all }: PlanFile = await new Response(unzipped).json();

  const byName = new Map<string, PlanFile["plans"]>();
  const usual = new Map<string, Plan>(); // of each portable plan, the form that will be chosen
  for (const plan of all) {
    const isSupported = plan.features.every((name) => gpu.features.includes(name));
    if (!isSupported || (plan.adapter ?? gpu.name) !== gpu.name) continue;
    plan.programs = programs;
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
        [...ranges.map(phrase), ...values].join("; ") || "only the shapes of its sample";
      return new InputError(
        `the export has no plan for ${fed.slice(0, 8).join(", ")}. ` +
          `As far as the model does, it takes ${taken}.`,
      );
    },
  };
}
