// node build.mjs ENTRY OUTFILE [RUNTIME] writes one ES module, with the worker inside it as text.
// A worker that is started from text needs no help from the app's own bundler. The module names each
// file of the folder RUNTIME as `new URL(..., import.meta.url)`, which is the form that bundlers copy.

import { createHash } from "node:crypto";
import { cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

/** Returns a hash of the compiler's sources. Stored plans are kept apart by it. */
function compilerHash() {
  const hash = createHash("sha256");
  for (const folder of [here("../pyweb/"), here("../shaders/")]) {
    const names = readdirSync(folder, { recursive: true }).filter((x) =>
      /\.(py|wgsl|json)$/.test(x),
    );
    for (const name of names.sort()) hash.update(readFileSync(folder + name));
  }
  return hash.digest("hex").slice(0, 16);
}

/** Returns a statement that defines `packagedRuntime`, a function that gives each file's URL. */
function packagedRuntime(folder, outfile) {
  const names = folder && existsSync(folder) ? readdirSync(folder) : [];
  const entries = names.map((name) => {
    let file = `${folder}/${name}`;
    // Vite's dev server would try to resolve the imports of a script, and Pyodide has Node's.
    if (name.endsWith(".mjs")) cpSync(file, (file = `${dirname(outfile)}/${name}.bin`));
    const path = `./${relative(dirname(outfile), file).replaceAll(sep, "/")}`;
    return `  ${JSON.stringify(name)}: new URL(${JSON.stringify(path)}, import.meta.url).href,\n`;
  });
  return `const packagedRuntime = () => ({\n${entries.join("")}});`;
}

const [entry, outfile, runtime] = process.argv.slice(2);
const loader = { ".wgsl": "text" };
const shared = { bundle: true, format: "esm", target: "es2022", logLevel: "warning", loader };
const entryPoints = [here("src/models/worker.ts")];
const worker = await build({ ...shared, entryPoints, write: false, minify: true });
const define = {
  WORKER_SOURCE: JSON.stringify(worker.outputFiles[0].text),
  BUILD: JSON.stringify(compilerHash()),
};
const banner = { js: packagedRuntime(runtime, outfile) };
await build({
  ...shared,
  entryPoints: [entry],
  outfile,
  define,
  banner,
  external: ["onnxruntime-web"],
});
