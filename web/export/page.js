// Runs the export beside it, on inputs of any size. Exporting again keeps this file once you edit it.

import { InferenceSession, Tensor } from "./pyweb.js";

const [status, progress, form, table] = ["status", "progress", "sizes", "values"].map((id) =>
  document.getElementById(id),
);
const button = form.querySelector("button");
let manifest, fields;

function sizeField({ name, min, max, step = 1, sample }) {
  const field = Object.assign(document.createElement("input"), { type: "number", required: true });
  Object.assign(field, { min, max: max ?? "", step, value: sample });
  const label = document.createElement("label");
  label.append(name, field);
  button.before(label);
  return field;
}

/** Returns the number in the field for an input's axis, or with `null` for its value. */
function chosen(input, axis) {
  const isThere = ({ places }) => places.some((x) => x[0] === input && x[1] === axis);
  return fields[manifest.ranges.findIndex(isThere)]?.valueAsNumber;
}

/** Returns the sizes in the fields of an input whose rank the model does not declare. */
function chosenShape(input) {
  const sizes = [];
  while (chosen(input, sizes.length) !== undefined) sizes.push(chosen(input, sizes.length));
  return sizes;
}

/** Returns the value for an input. A sequence or an optional is as in the export's sample. */
function madeUp({ name, type, shape, containers }) {
  const items = new Map(manifest.sequences).get(name);
  if (items) return items.map((dims) => filled(name, type, dims));
  const sizes = shape?.map((size, axis) => chosen(name, axis) ?? size);
  if (!containers.length) return filled(name, type, sizes ?? chosenShape(name));
  const isPresent = chosenShape(name).length || (shape?.length === 0 && containers.length === 1);
  return isPresent ? filled(name, type, chosenShape(name)) : null;
}

/** Returns a tensor of ones, which suit masks and indices alike, unless the export fixes it. */
function filled(name, type, shape) {
  const fixed = new Map(manifest.fixed).get(name);
  const dims = fixed?.shape ?? shape;
  const length = dims.reduce((a, b) => a * b, 1);
  if (!/^(bool|string|float(16|32|64)|u?int(8|16|32|64))$/.test(type)) {
    // A type that JavaScript lacks is given as its bits, which here are zeros.
    return new Tensor(type === "bfloat16" ? "uint16" : "uint8", Array(length).fill(0), dims);
  }
  const values = fixed?.elements.map((x) => (type === "bool" ? x === "true" : x));
  return new Tensor(type, values ?? Array(length).fill(chosen(name, null) ?? 1), dims);
}

function show(role, tensors) {
  for (const [name, value] of Object.entries(tensors)) {
    for (const { type, dims, data } of [value ?? []].flat()) {
      const numbers = type === "float16" ? new Float16Array(data.slice(0, 6).buffer) : data;
      const short = (x) => (type.startsWith("float") ? Number(x.toPrecision(4)) : x);
      const first = Array.from(numbers.slice(0, 6), short).join(", ");
      const cells = [
        role,
        name,
        `${type} [${dims.join(", ")}]`,
        first + (data.length > 6 ? ", …" : ""),
      ];
      const row = table.insertRow();
      for (const text of cells) row.insertCell().textContent = text;
    }
  }
}

/** Runs the model once, or lets a language model continue a few tokens. */
async function run(session) {
  if (manifest.decoder) {
    const prompt = Array.from({ length: fields[1].valueAsNumber }, (_, index) => index + 1);
    const tokens = await Array.fromAsync(session.generate(prompt, { maxTokens: 6 }));
    show("input", { prompt: new Tensor("int32", prompt) });
    return show("output", { tokens: new Tensor("int32", tokens) });
  }
  const feeds = Object.fromEntries(manifest.inputs.map((x) => [x.name, madeUp(x)]));
  const outputs = await session.run(feeds);
  show("input", feeds);
  show("output", outputs);
}

async function reporting(work) {
  button.disabled = true;
  status.className = "";
  try {
    status.textContent = await work();
  } catch (error) {
    status.textContent = `${error}`;
    status.className = "failed";
  }
  progress.hidden = true;
}

await reporting(async () => {
  [status.textContent, progress.hidden] = ["Loading…", false];
  const onProgress = (url, loaded, total) => (progress.value = loaded / total);
  const session = await InferenceSession.create("model.json", { onProgress });
  // This is the copy that the session has just got.
  manifest = await (await fetch("model.json", { cache: "force-cache" })).json();
  fields = manifest.ranges.map(sizeField);
  if (manifest.decoder) fields.forEach((field, index) => (field.disabled = index !== 1));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    await reporting(async () => {
      table.replaceChildren();
      status.textContent = "Running…";
      const start = performance.now();
      await run(session);
      const runner = session.adapter?.name ?? "the CPU, as this browser has no WebGPU";
      return `It ran in ${Math.round(performance.now() - start)} ms on ${runner}.`;
    });
    button.disabled = false;
  });
  setTimeout(() => form.requestSubmit());
  return "Loaded.";
});
