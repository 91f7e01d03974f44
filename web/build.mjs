// node build.mjs ENTRY OUTFILE writes one ES module, with the worker inside it as text.
// A worker that is started from text needs no help from the app's own bundler.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

/** Returns a hash of the compiler's sources. Stored plans are kept apart by it. */
function compilerHash() {
  const hash = createHash("sha256");
  for (const folder of [here("../pyweb/"), here("../shaders/")]) {
    const names = readdirSync(folder, { recursive: true }).filter((x) => /\.(py|wgsl)$/.test(x));
    for (const name of names.sort()) hash.update(readFileSync(folder + name));
  }
  return hash.digest("hex").slice(0, 16);
}

const [entry, outfile] = process.argv.slice(2);
const loader = { ".wgsl": "text" };
const shared = { bundle: true, format: "esm", target: "es2022", logLevel: "warning", loader };
const entryPoints = [here("src/models/worker.ts")];
const worker = await build({ ...shared, entryPoints, write: false, minify: true });
const define = {
  WORKER_SOURCE: JSON.stringify(worker.outputFiles[0].text),
  BUILD: JSON.stringify(compilerHash()),
};
await build({ ...shared, entryPoints: [entry], outfile, define });
