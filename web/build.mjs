// node build.mjs ENTRY OUTFILE writes one ES module, with the worker inside it as text.
// A worker that is started from text needs no help from the app's own bundler.

import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const [entry, outfile] = process.argv.slice(2);
const shared = { bundle: true, format: "esm", target: "es2022", logLevel: "warning" };
const entryPoints = [fileURLToPath(new URL("src/worker.ts", import.meta.url))];
const worker = await build({ ...shared, entryPoints, write: false, minify: true });
const define = { WORKER_SOURCE: JSON.stringify(worker.outputFiles[0].text) };
await build({ ...shared, entryPoints: [entry], outfile, define });
