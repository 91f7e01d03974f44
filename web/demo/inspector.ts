// Shows the kernels, the WGSL and the times of any model that is dropped on the page.

import { InferenceSession, Tensor, type ValueMetadata } from "../src/index.js";
import type { Inspection } from "../src/full.js";
import { bar, byId, element, say } from "./dom.js";

const FLOAT16_ONE = 0x3c00;
let session: InferenceSession | undefined;
let lastTask = Promise.resolve();

/** Runs tasks one at a time, so that a slow model's report never replaces a later model's. */
function queue(work: () => Promise<void>): void {
  lastTask = lastTask.then(work).catch((error) => say("inspected", error));
}

const axisName = (value: ValueMetadata, index: number) =>
  String(value.shape[index] || `${value.name} axis ${index}`);

function valueRow(role: string, { name, type, shape }: ValueMetadata): HTMLElement {
  const sizes = shape.map((size) => (size === "" ? "?" : size));
  const cells = [role, name, `${type} [${sizes.join(", ")}]`];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

/** Returns a labelled number field for each dynamic axis. */
function sizeFields(inputs: readonly ValueMetadata[]): HTMLElement[] {
  const axes = new Map<string, HTMLElement>();
  for (const value of inputs) {
    value.shape.forEach((size, index) => {
      if (typeof size === "number") return;
      const name = axisName(value, index);
      const field = element("input", {
        name,
        type: "number",
        min: "1",
        required: true,
        value: index === 0 ? "1" : "32",
      });
      axes.set(name, element("label", {}, name, field));
    });
  }
  return [...axes.values()];
}

async function open(model: string | File, others: File[]): Promise<void> {
  byId("sizes").hidden = byId("report").hidden = true;
  say("inspected", "Reading the model…");
  await session?.release();
  const externalData = others.map((data) => ({ path: data.name, data }));
  session = await InferenceSession.create(model, { executionProviders: ["webgpu"], externalData });
  byId("values").replaceChildren(
    ...session.inputMetadata.map((value) => valueRow("input", value)),
    ...session.outputMetadata.map((value) => valueRow("output", value)),
  );
  byId("axes").replaceChildren(...sizeFields(session.inputMetadata));
  byId("sizes").hidden = false;
  await measure();
}

/** Returns an input filled with ones, which suit masks and indices alike. */
function ones(value: ValueMetadata, sizes: FormData): Tensor {
  const dims = value.shape.map((size, index) =>
    typeof size === "number" ? size : Number(sizes.get(axisName(value, index))),
  );
  const data = Array.from({ length: dims.reduce((a, b) => a * b, 1) }, () => 1);
  return new Tensor(
    value.type,
    value.type === "float16" ? new Uint16Array(data).fill(FLOAT16_ONE) : data,
    dims,
  );
}

async function measure(): Promise<void> {
  if (!session) return;
  say("inspected", "Compiling and timing…");
  const sizes = new FormData(byId<HTMLFormElement>("sizes"));
  const feeds = session.inputMetadata.map((value) => [value.name, ones(value, sizes)]);
  show(await session.inspect(Object.fromEntries(feeds)));
}

function show({ modelNodes, kernels, hostNodes }: Inspection): void {
  const programs = new Map<string, { label: string; count: number; time: number }>();
  const details = kernels.map(({ name, reason, nodes, wgsl, milliseconds }, index) => {
    const label = `${name}: ${nodes.map(([type]) => type).join(" ")}`;
    const { count, time } = programs.get(wgsl) ?? { count: 0, time: 0 };
    programs.set(wgsl, { label, count: count + 1, time: time + (milliseconds ?? 0) });
    const about = `Why: ${reason}. Ends at ${nodes.at(-1)?.[1] ?? "an output"}.`;
    const summary = element("summary", {}, `${index + 1}. ${label}`);
    return element(
      "details",
      {},
      summary,
      element("p", { className: "note" }, about),
      element("pre", {}, wgsl),
    );
  });
  const ranked = [...programs.values()].toSorted((a, b) => b.time - a.time);
  const timed = kernels.every(({ milliseconds }) => milliseconds !== undefined);
  const bars = ranked.map(({ label, count, time }) =>
    bar(label, `${count}× in ${time.toFixed(1)} ms`, time / (ranked[0]!.time || 1)),
  );
  byId("chart").replaceChildren(...(timed ? bars : ["This browser offers no timestamp queries."]));
  byId("kernels").replaceChildren(...details);
  byId("report").hidden = false;
  const hosted = hostNodes.map(
    ([type, name, reason]) => ` ${type} ${name} runs on the host: ${reason}.`,
  );
  const counts = `${modelNodes} nodes became ${kernels.length} dispatches of ${programs.size} shaders.`;
  say("inspected", counts + hosted.join(""));
}

/** Opens the model among the files. The others may be its external data. */
function choose(list: FileList | null | undefined): void {
  const files = [...(list ?? [])];
  const model = files.find(({ name }) => /\.onnx$/i.test(name)) ?? files[0];
  if (model) queue(() => open(model, files));
}

export function startInspector(sample: string): void {
  const [drop, picker] = [byId("drop"), byId<HTMLInputElement>("files")];
  for (const type of ["dragover", "dragleave", "drop"] as const) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      drop.classList.toggle("over", type === "dragover");
      if (type === "drop") choose(event.dataTransfer?.files);
    });
  }
  picker.addEventListener("change", () => choose(picker.files));
  byId("sample").addEventListener("click", () => queue(() => open(sample, [])));
  byId("sizes").addEventListener("submit", (event) => {
    event.preventDefault();
    queue(measure);
  });
}
