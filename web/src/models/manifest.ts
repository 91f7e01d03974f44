// Reads an export's model.json, and refuses one that is damaged or has been edited.

import { hasHash } from "../../../pyweb/sources/browser.js";
import { ModelError } from "../errors.js";
import type { Plan } from "../executor/schema.js";
import { loadGeneration } from "../generation/generate.js";
import type { Manifest } from "./wire.js";

const DAMAGED = "it is damaged, or has been edited. Export the model again";

export const unreadable = (url: string, reason = DAMAGED) =>
  new ModelError(`${url} is no export that pyweb can read: ${reason}.`);

export async function parseManifest(url: string, text: string): Promise<Manifest> {
  let manifest: Manifest;
  try {
    manifest = JSON.parse(text);
  } catch {
    throw unreadable(url, "it is cut short, or is not the model.json that pyweb export wrote");
  }
  if (manifest?.format !== "pyweb-model") throw unreadable(url, "its format is not pyweb-model");
  if (![1, 2].includes(manifest.version)) {
    throw unreadable(url, `its version is ${manifest.version}, and not 1 or 2`);
  }
  if (!(await isWhole(manifest))) throw unreadable(url);
  return manifest;
}

/** Returns whether it has its hash. Version 1 has none, so its parts must fit together. */
async function isWhole(manifest: Manifest): Promise<boolean> {
  const { sha256: stated, metadata, ...hashed } = manifest;
  if (!stated && manifest.version === 1) return (await loadGeneration()).version1.isWhole(manifest);
  const escaped = (x: string) => `\\u${x.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const ascii = JSON.stringify(hashed).replace(/[^ -~]/g, escaped);
  return Boolean(metadata) && hasHash(new TextEncoder().encode(ascii), stated);
}

/** Refuses a plan that has a part of a kind that no export has. */
export function checkKinds(url: string, { stages, exit, lines, guards }: Plan): void {
  function check<Kind>(part: string, found: Kind[], known: NoInfer<Kind>[]) {
    for (const kind of found) {
      if (!known.includes(kind)) throw unreadable(url, `${part} is of the unknown kind '${kind}'`);
    }
  }
  const operations = exit.kind === "jump" ? [exit.operation] : [];
  const [kinds, ops] = [stages.map((x) => x.kind), lines.map(([op]) => op)];
  const relations = guards.map(([, relation]) => relation);
  check("a stage", kinds, ["gpu", "sizes", "constant", "entropy"]);
  check("an exit", [exit.kind], ["return", "jump", "branch", "loop"]);
  check("a jump", operations, ["list", "at", "pack"]);
  check("a line", ops, ["constant", "symbol", "sum", "div", "min", "max"]);
  check("a guard", relations, ["zero", "nonzero", "nonnegative"]);
}
