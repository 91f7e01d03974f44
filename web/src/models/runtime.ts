// Downloads the runtime's files, and starts Pyodide from them.
//
// Pyodide waits for ever, or fails with no word of the file, if one of its own downloads is cut or
// missing. So every file is downloaded and checked here, and Pyodide gets it from memory.

import type { loadPyodide, Lockfile, PyodideAPI } from "pyodide";
import { hasHash, request } from "../../../pyweb/sources/browser.js";
import type { RuntimeFiles } from "../env.js";

/** The URL of the runtime folder, or its files. */
export type Runtime = string | RuntimeFiles;

const IN_MEMORY = "pyweb://runtime/"; // where Pyodide is told that its files are
const ZIP_END = { signature: "PK\x05\x06", size: 22 };

/** Returns what `use` makes of a file's content. If anything fails, the error names the file. */
async function readFile<T>(
  runtime: Runtime,
  name: string,
  cache: RequestCache,
  use: (content: Blob) => Promise<T>,
): Promise<T> {
  const file = typeof runtime === "string" ? new URL(name, runtime).href : runtime[name];
  if (!file) throw new Error(`env.runtime lacks ${name}.`);
  const failure = (what: string) => (error: Error) => {
    const suffix = typeof file === "string" && file.startsWith("http") ? ` (${file})` : "";
    throw new Error(`${name}${suffix} ${what}: ${error.message}.`);
  };
  if (typeof file !== "string")
    return use(new Blob([file as BlobPart])).catch(failure("is unusable"));
  const response = await request(file, { cache }).catch(failure("cannot be downloaded"));
  const content = await response.blob().catch(failure("was cut off"));
  return use(content).catch(failure("is unusable"));
}

/** Imports a script from its content, so that its server need not know it for a script. */
async function importScript(content: Blob) {
  const url = URL.createObjectURL(new Blob([content], { type: "text/javascript" }));
  try {
    return await import(/* @vite-ignore */ /* webpackIgnore: true */ url);
  } finally {
    URL.revokeObjectURL(url);
  }
}

async function checkedWasm(content: Blob): Promise<Blob> {
  await WebAssembly.compile(await content.arrayBuffer());
  return new Blob([content], { type: "application/wasm" });
}

async function checkedZip(content: Blob, hash?: string): Promise<Blob> {
  if (!(await content.slice(-ZIP_END.size).text()).startsWith(ZIP_END.signature)) {
    throw new Error("it is not a whole ZIP file");
  }
  if (hash && !(await hasHash(await content.arrayBuffer(), hash))) {
    throw new Error("its hash is not the one in pyodide-lock.json");
  }
  return content;
}

/** Runs `work` while `fetch` finds these files under `IN_MEMORY`. Pyodide has no hook for that. */
async function withFiles<T>(files: Map<string, Blob>, work: () => Promise<T>): Promise<T> {
  const usual = globalThis.fetch;
  const replacement: typeof fetch = async (url, init) => {
    const file = `${url}`.startsWith(IN_MEMORY) && files.get(`${url}`.slice(IN_MEMORY.length));
    return file ? new Response(file) : usual(url, init);
  };
  globalThis.fetch = replacement;
  try {
    return await work();
  } finally {
    if (globalThis.fetch === replacement) globalThis.fetch = usual;
    files.clear();
  }
}

/** Starts Pyodide with pyweb in it. `cache` says how to use the browser's HTTP cache. */
export async function startPyodide(runtime: Runtime, cache: RequestCache): Promise<PyodideAPI> {
  const read = <T>(name: string, use: (content: Blob) => Promise<T>) =>
    readFile(runtime, name, cache, use);
  const files = new Map<string, Blob>();
  const add = async (name: string, check: (content: Blob) => Promise<Blob>) =>
    files.set(name, await read(name, check));

  async function addWheels(): Promise<Lockfile> {
    const lock: Lockfile = await read("pyodide-lock.json", (x) => new Response(x).json());
    const wheels = ["pyweb", ...lock.packages.pyweb!.depends].map((name) => lock.packages[name]!);
    await Promise.all(wheels.map((x) => add(x.file_name, (zip) => checkedZip(zip, x.sha256))));
    return lock;
  }

  const [loader, module, lockFileContents] = await Promise.all([
    read("pyodide.mjs", importScript) as Promise<{ loadPyodide: typeof loadPyodide }>,
    read("pyodide.asm.mjs", importScript),
    addWheels(),
    add("pyodide.asm.wasm", checkedWasm),
    add("python_stdlib.zip", checkedZip),
  ]);
  return withFiles(files, () =>
    loader.loadPyodide({
      indexURL: IN_MEMORY,
      packageBaseUrl: IN_MEMORY,
      lockFileContents,
      createPyodideModule: module.default,
      packages: ["pyweb"],
    }),
  );
}
