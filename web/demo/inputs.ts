// The inspector's form, which describes made-up inputs: their sizes, and the number in them.

import type { Filling } from "../src/full.js";
import type { ValueInfo } from "../src/models/model.js";
import { byId, element } from "./dom.js";

function valueRow(role: string, { name, type, shape, containers }: ValueInfo): HTMLElement {
  const sizes = shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "of any shape";
  const cells = [role, name, [...containers, `${type ?? "any type"} ${sizes}`].join(" of ")];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

/** Fills the form in, and returns a function that reads it. */
export function showInputs(inputs: ValueInfo[], outputs: ValueInfo[]): () => Filling[] {
  const fields = new Map<string, HTMLInputElement>();

  /** Returns the field with this label. Axes of one name share theirs. */
  function field(label: string, properties: Partial<HTMLInputElement>): HTMLInputElement {
    if (!fields.has(label)) fields.set(label, element("input", properties));
    return fields.get(label)!;
  }
  const count = (label: string, value: string) =>
    field(label, { type: "number", min: "1", required: true, value });

  function shapeReader({ name, shape }: ValueInfo): () => number[] {
    if (!shape) {
      const title = "Sizes, with commas between them. A scalar has none.";
      const text = field(`shape of ${name}`, { value: "1, 32", pattern: "[\\d,×x ]*", title });
      return () => (text.value.match(/\d+/g) ?? []).map(Number);
    }
    const axes = shape.map((size, axis) =>
      typeof size === "number" ? size : count(size || `${name} axis ${axis}`, axis ? "32" : "1"),
    );
    return () => axes.map((axis) => (typeof axis === "number" ? axis : axis.valueAsNumber));
  }

  const shapes = inputs.map(shapeReader);
  const readers = inputs.map(({ name, containers }, place) => {
    const items = containers.includes("seq") ? count(`items in ${name}`, "2") : undefined;
    const number = { type: "number", step: "any", required: true, value: "1" };
    const value = field(`value of ${name}`, number);
    return () => ({
      name,
      shape: shapes[place]!(),
      value: value.valueAsNumber,
      items: items?.valueAsNumber,
    });
  });
  byId("values").replaceChildren(
    ...inputs.map((value) => valueRow("input", value)),
    ...outputs.map((value) => valueRow("output", value)),
  );
  byId("axes").replaceChildren(...[...fields].map((parts) => element("label", {}, ...parts)));
  return () => readers.map((read) => read());
}
