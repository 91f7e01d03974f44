// Helpers that build the pages. Text from a model or a visitor becomes text nodes, never HTML.

export const byId = <T extends HTMLElement>(id: string) => document.getElementById(id) as T;

export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  properties: Partial<HTMLElementTagNameMap[K]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Returns a row of a bar chart. `share` is the length of its bar, between 0 and 1. */
export function bar(label: string, figure: string, share: number): HTMLElement {
  const row = element(
    "li",
    {},
    element("span", {}, label),
    element("span", { className: "figure" }, figure),
  );
  row.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  return row;
}

const UNREACHABLE = "its server cannot be reached";
const NOT_SAVED = "You are offline, and this part of the site is not saved. Connect and try again.";

/** Shows a message or an error in the element with this id. */
export function say(id: string, message: unknown): void {
  const isError = message instanceof Error;
  const text = isError ? message.message : String(message);
  byId(id).textContent = isError && text.includes(UNREACHABLE) ? NOT_SAVED : text;
  byId(id).classList.toggle("failed", isError);
}

export const counted = (count: number, noun: string, plural = `${noun}s`) =>
  `${count} ${count === 1 ? noun : plural}`;
