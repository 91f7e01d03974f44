// The inspector's form, which describes made-up inputs: their sizes, and the number in them.
// A language model has the same inputs for each layer. These share one row and their fields.

import type { Filling } from "../src/full.js";
import type { ValueInfo } from "../src/models/model.js";
import { byId, counted, element } from "./dom.js";

const LAYER_NUMBER = /(?<=[._])\d+(?=[._]|$)/;

function describe({ type, shape, containers }: ValueInfo): string {
  const sizes = shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "of any shape";
  return [...containers, `${type ?? "any type"} ${sizes}`].join(" of ");
}

/** Groups the values that differ only in a layer's number, and gives each group a label. */
function byLayer(values: ValueInfo[]): { label: string; members: ValueInfo[] }[] {
  const pattern = ({ name }: ValueInfo) => name.replace(LAYER_NUMBER, "*");
  const groups = Map.groupBy(values, (value) => `${pattern(value)} ${describe(value)}`);
  return [...groups.values()].map((members) => ({
    label: members.length > 1 ? pattern(members[0]!) : members[0]!.name,
    members,
  }));
}

function valueRows(role: string, values: ValueInfo[]): HTMLElement[] {
  return byLayer(values).map(({ label, members }) => {
    const cells = [members.length > 1 ? counted(members.length, role) : role, label];
    cells.push(describe(members[0]!));
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
}

/** Returns the size that an axis starts with. A decoder starts with an empty past. */
function usualSize(label: string, axis: number): string {
  if (/^past\w*$/.test(label)) return "0";
  return axis ? "32" : "1";
}

/** Fills the form in, and returns a function that reads it. */
export function showInputs(inputs: ValueInfo[], outputs: ValueInfo[]): () => Filling[] {
  const fields = new Map<string, HTMLInputElement>();

  /** Returns the field with this label. Axes of one name share theirs. */
  function field(label: string, properties: Partial<HTMLInputElement>): HTMLInputElement {
    if (!fields.has(label)) fields.set(label, element("input", properties));
    return fields.get(label)!;
  }
  const count = (label: string, value: string, min: string) =>
    field(label, { type: "number", min, required: true, value });

  function shapeReader(name: string, { shape }: ValueInfo): () => number[] {
    if (!shape) {
      const title = "Sizes, with commas between them. A scalar has none.";
      const text = field(`shape of ${name}`, { value: "1, 32", pattern: "[\\d,×x ]*", title });
      return () => (text.value.match(/\d+/g) ?? []).map(Number);
    }
    const axes = shape.map((size, axis) => {
      if (typeof size === "number") return size;
      const label = size || `${name} axis ${axis}`;
      return count(label, usualSize(label, axis), "0");
    });
    return () => axes.map((axis) => (typeof axis === "number" ? axis : axis.valueAsNumber));
  }

  const groups = byLayer(inputs);
  const shapes = groups.map(({ label, members }) => shapeReader(label, members[0]!));
  const readers = groups.map(({ label, members }, index) => {
    const isSequence = members[0]!.containers.includes("seq");
    const items = isSequence ? count(`items in ${label}`, "2", "1") : undefined;
    const number = { type: "number", step: "any", required: true, value: "1" };
    const value = field(`value of ${label}`, number);
    return () =>
      members.map(({ name }) => ({
        name,
        shape: shapes[index]!(),
        value: value.valueAsNumber,
        items: items?.valueAsNumber,
      }));
  });
  byId("values").replaceChildren(...valueRows("input", inputs), ...valueRows("output", outputs));
  byId("axes").replaceChildren(...[...fields].map((parts) => element("label", {}, ...parts)));
  return () => readers.flatMap((read) => read());
}
