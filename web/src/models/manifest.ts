// Reads an export's model.json, and refuses one that is damaged or has been edited.

import { sha256 } from "../../../pyweb/sources/browser.js";
import { ModelError } from "../errors.js";
import type { Plan } from "../executor/schema.js";
import type { Manifest } from "./wire.js";

const FIELDS = ["inputs", "outputs", "ranges", "fixed", "entry", "decoder", "plans", "shards"];
const STAGES = ["gpu", "sizes", "constant", "entropy"];
const EXITS = ["return", "jump", "branch", "loop"];

const unreadable = (url: string, reason: string) =>
  new ModelError(`${url} is no export that pyweb can read: ${reason}.`);

export async function parseManifest(url: string, text: string): Promise<Manifest> {
  let reason = "it is not JSON. Name the model.json that pyweb export wrote";
  try {
    const manifest: Manifest = JSON.parse(text);
    reason = "it is damaged, or has been edited. Export the model again";
    if (manifest.format !== "pyweb-model") reason = "its format is not pyweb-model";
    else if (![1, 2].includes(manifest.version)) {
      reason = `its version is ${manifest.version}, and not 1 or 2`;
    } else if (await isWhole(manifest)) return manifest;
  } catch {
    // `reason` says how far it got.
  }
  throw unreadable(url, reason);
}

/** Returns whether it has its hash. Version 1 has none, so its parts must fit together. */
async function isWhole(manifest: Manifest): Promise<boolean> {
  const { sha256: stated, metadata: _, ...hashed } = manifest;
  if (stated || manifest.version > 1) {
    const escaped = (x: string) => `\\u${x.charCodeAt(0).toString(16).padStart(4, "0")}`;
    const ascii = JSON.stringify(hashed).replace(/[^ -~]/g, escaped);
    return stated === (await sha256(new TextEncoder().encode(ascii)));
  }
  const ends = new Map<string, number>();
  for (let { size, parts } of manifest.shards) {
    for (const [name, offset, length] of parts) {
      if (offset !== (ends.get(name) ?? 0)) return false;
      ends.set(name, offset + length);
      size -= length;
    }
    if (size) return false;
  }
  return FIELDS.every((name) => name in manifest);
}

/** Refuses a plan that has a stage or an exit of a kind that no export has. */
export function checkKinds(url: string, { stages, exit }: Plan): void {
  const stage = stages.find(({ kind }) => !STAGES.includes(kind));
  if (stage) throw unreadable(url, `a stage is of the unknown kind '${stage.kind}'`);
  if (!EXITS.includes(exit.kind))
    throw unreadable(url, `an exit is of the unknown kind '${exit.kind}'`);
}
