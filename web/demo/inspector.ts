import { InferenceSession, Tensor, type ValueMetadata } from "../src/index.js";
import type { Inspection } from "../src/session.js";
import { bar, byId, element, say } from "./dom.js";

const HALF_ONE = 0x3c00;
let session: InferenceSession | undefined;
let turn = Promise.resolve();

/** One thing at a time, so that a slow model's report never lands on a later one. */
function queue(work: () => Promise<void>): void {
  turn = turn.then(work).catch((error) => say("inspected", error));
}

const axisName = (value: ValueMetadata, place: number) =>
  String(value.shape[place] || `${value.name} axis ${place}`);

async function open(model: string | File, others: File[]): Promise<void> {
  byId("sizes").hidden = byId("report").hidden = true;
  say("inspected", "Reading the model…");
  await session?.release();
  const externalData = others.map((data) => ({ path: data.name, data }));
  session = await InferenceSession.create(model, { executionProviders: ["webgpu"], externalData });
  const row = (role: string, { name, type, shape }: ValueMetadata) => {
    const cells = [
      role,
      name,
      `${type} [${shape.map((size) => (size === "" ? "?" : size)).join(", ")}]`,
    ];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  };
  byId("values").replaceChildren(
    ...session.inputMetadata.map((value) => row("input", value)),
    ...session.outputMetadata.map((value) => row("output", value)),
  );
  const axes = new Map<string, HTMLElement>();
  for (const value of session.inputMetadata) {
    value.shape.forEach((size, place) => {
      if (typeof size === "number") return;
      const name = axisName(value, place);
      const field = element("input", {
        name,
        type: "number",
        min: "1",
        required: true,
        value: place ? "32" : "1",
      });
      axes.set(name, element("label", {}, name, field));
    });
  }
  byId("axes").replaceChildren(...axes.values());
  byId("sizes").hidden = false;
  await measure();
}

/** Ones suit masks and indices alike. */
function ones(value: ValueMetadata, sizes: FormData): Tensor {
  const dims = value.shape.map((size, place) =>
    typeof size === "number" ? size : Number(sizes.get(axisName(value, place))),
  );
  const data = Array.from({ length: dims.reduce((a, b) => a * b, 1) }, () => 1);
  return new Tensor(
    value.type,
    value.type === "float16" ? new Uint16Array(data).fill(HALF_ONE) : data,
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
