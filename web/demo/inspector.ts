// Shows the kernels, the WGSL and the times of any model that is dropped on the page.

import type { Filling, Inspection, Kernel } from "../src/full.js";
import { InferenceSession, type SessionOptions } from "../src/index.js";
import { bar, byId, counted, element, say } from "./dom.js";
import { type Files, filesBeside, modelsIn, offerModels, onChoice, onDrop } from "./files.js";
import { showInputs } from "./inputs.js";

const choice = byId<HTMLSelectElement>("choice");
let chosenFiles: Files = new Map();
let opened: { name: string; session: InferenceSession; inputs: () => Filling[] } | undefined;
let lastTask = Promise.resolve();

/** Runs tasks one at a time, so that a slow model's report never replaces a later model's. */
function queue(work: () => Promise<void>): void {
  lastTask = lastTask.then(work).catch((error) => {
    say("inspected", error);
    byId("inspected").scrollIntoView({ block: "nearest" });
  });
}

async function open(
  name: string,
  model: string | File,
  externalData?: SessionOptions["externalData"],
): Promise<void> {
  byId("sizes").hidden = byId("report").hidden = true;
  say("inspected", `Starting Python, and reading ${name}…`);
  await opened?.session.release();
  opened = undefined;
  const options = { executionProviders: ["webgpu"], externalData, cache: false };
  const session = await InferenceSession.create(model, options);
  const { inputs, outputs } = session.executor.model;
  opened = { name, session, inputs: showInputs(inputs, outputs) };
  byId("opened").textContent = name;
  byId("sizes").hidden = false;
  byId("inspector").scrollIntoView({ block: "nearest" });
  await measure();
}

async function measure(): Promise<void> {
  if (!opened) return;
  byId("report").hidden = true;
  say("inspected", "Compiling and timing…");
  show(await opened.session.inspect(opened.inputs()));
}

async function download(): Promise<void> {
  if (!opened) return;
  say("inspected", "Compiling for all sizes and all GPUs…");
  const zip = await opened.session.exportAsZip(opened.inputs());
  const file = `${opened.name
    .split("/")
    .at(-1)!
    .replace(/\.onnx$/i, "")}-export.zip`;
  const link = element("a", { href: URL.createObjectURL(zip), download: file });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  say("inspected", `Unzip ${file} on any web server, and open its index.html.`);
}

const labelOf = ({ name, nodes }: Kernel) =>
  `${name}: ${nodes.map(([type]) => type).join(" ") || "a copy"}`;

function chart(times: NonNullable<Inspection["times"]>): HTMLElement[] {
  const rows = new Map<string, { count: number; time: number }>();
  for (const { kernel, milliseconds } of times) {
    const { count, time } = rows.get(labelOf(kernel)) ?? { count: 0, time: 0 };
    rows.set(labelOf(kernel), { count: count + 1, time: time + milliseconds });
  }
  const ranked = [...rows].toSorted(([, a], [, b]) => b.time - a.time);
  return ranked.map(([label, { count, time }]) =>
    bar(label, `${count}× in ${time.toFixed(1)} ms`, time / (ranked[0]![1].time || 1)),
  );
}

function show({ modelNodes, kernels, times, hostNodes }: Inspection): void {
  const details = kernels.map((kernel, index) => {
    const about = `Why: ${kernel.reason}. Ends at ${kernel.nodes.at(-1)?.[1] || "an output"}.`;
    return element(
      "details",
      {},
      element("summary", {}, `${index + 1}. ${labelOf(kernel)}`),
      element("p", { className: "note" }, about),
      element("pre", {}, kernel.wgsl),
    );
  });
  const untimed = ["This browser offers no timestamp queries."];
  byId("chart").replaceChildren(...(times ? chart(times) : untimed));
  byId("kernels").replaceChildren(...details);
  byId("report").hidden = false;
  const hosted = hostNodes.map(
    ([type, name, reason]) => ` ${type} ${name} runs on the host: ${reason}.`,
  );
  const dispatches = counted(kernels.length, "dispatch", "dispatches");
  const shaders = counted(new Set(kernels.map(({ wgsl }) => wgsl)).size, "shader");
  const counts = `${counted(modelNodes, "node")} became ${dispatches} of ${shaders}.`;
  say("inspected", counts + hosted.join(""));
}

/** Opens one of the chosen files. The others may be its external data. */
function openChosen(path: string): void {
  const files = chosenFiles;
  queue(() => open(path, files.get(path)!, filesBeside(path, files)));
}

function choose(files: Files): void {
  const paths = modelsIn((chosenFiles = files));
  offerModels(choice, paths);
  if (paths.length < 2) return openChosen(paths[0] ?? [...files.keys()][0]!);
  queue(async () => {
    byId("sizes").hidden = byId("report").hidden = true;
    say("inspected", "");
    choice.focus();
  });
}

export function startInspector(sample: string): void {
  onDrop(byId("drop"), choose);
  for (const id of ["files", "folder"]) onChoice(byId(id), choose);
  choice.addEventListener("change", () => choice.value && openChosen(choice.value));
  byId("sample").addEventListener("click", () => {
    offerModels(choice, []);
    queue(() => open("all-MiniLM-L6-v2", sample));
  });
  byId("sizes").addEventListener("submit", (event) => {
    event.preventDefault();
    queue(event.submitter?.id === "export" ? download : measure);
  });
}
