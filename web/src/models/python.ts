// Starts Pyodide with pyweb in it, on whichever thread this runs.

import type { loadPyodide } from "pyodide";
import type { RuntimeFiles } from "../env.js";

export type Progress = (url: string, loaded: number, total: number | undefined) => void;

export interface Call {
  /** One of those that `pyweb.api.bridge` answers. */
  method: string;
  /** The model that Python holds under this number. */
  target: number;
  request?: object;
}

export interface Answer {
  value?: unknown;
  error?: { name: string; message: string };
  /** Whether Python has ended. */
  isFatal?: boolean;
}

/** Makes one call to pyweb. */
export type Python = (call: Call, progress?: Progress) => Promise<Answer>;

const MIME_TYPES: Record<string, string> = { mjs: "text/javascript", wasm: "application/wasm" };

/** Returns a function that gives the URL of a runtime file, from its name. */
function locator(runtime: string | RuntimeFiles): (name: string) => string {
  if (typeof runtime === "string") return (name) => new URL(name, runtime).href;
  return (name) => {
    const content = runtime[name];
    if (!content) throw new Error(`env.runtime lacks ${name}`);
    const type = MIME_TYPES[name.split(".").at(-1)!] ?? "";
    const url =
      typeof content === "string"
        ? content
        : URL.createObjectURL(new Blob([content as BlobPart], { type }));
    // Pyodide appends to some URLs and reads the suffix of others. A fragment allows both.
    return `${url}#${name}`;
  };
}

/** Replaces the URL of each script by its content. Its server need not know it for a script. */
async function withScriptsFetched(runtime: string | RuntimeFiles): Promise<string | RuntimeFiles> {
  if (typeof runtime === "string") return runtime;
  const files = Object.entries(runtime).map(async ([name, file]) => {
    const isFetched = name.endsWith(".mjs") && typeof file === "string";
    return [name, isFetched ? await (await fetch(file)).blob() : file];
  });
  return Object.fromEntries(await Promise.all(files));
}

/** Starts Pyodide, and returns pyweb's function that answers calls. */
async function boot(runtime: string | RuntimeFiles) {
  const locate = locator(await withScriptsFetched(runtime));
  const load = (name: string) => import(/* @vite-ignore */ /* webpackIgnore: true */ locate(name));
  const [loader, module, lock] = await Promise.all([
    load("pyodide.mjs") as Promise<{ loadPyodide: typeof loadPyodide }>,
    load("pyodide.asm.mjs"),
    fetch(locate("pyodide-lock.json")).then((response) => response.json()),
  ]);
  for (const name of ["pyweb", ...lock.packages.pyweb.depends]) {
    lock.packages[name].file_name = locate(lock.packages[name].file_name);
  }
  // Pyodide waits for ever for a module that it cannot fetch.
  const wasm = locate("pyodide.asm.wasm");
  if (
    wasm.startsWith("http") &&
    (await fetch(wasm, { method: "HEAD" }).catch(() => {}))?.status === 404
  ) {
    throw new Error("pyodide.asm.wasm is missing");
  }
  const indexURL = typeof runtime === "string" ? runtime : wasm;
  const pyodide = await loader.loadPyodide({
    indexURL,
    packageBaseUrl: indexURL,
    stdLibURL: locate("python_stdlib.zip"),
    lockFileContents: lock,
    createPyodideModule: module.default,
    packages: ["pyweb"],
  });
  return pyodide.pyimport("pyweb.api.bridge").handle;
}

/**
 * Returns a `Python` that starts at its first call, or at the next if starting failed.
 * Its calls never reject: a failure is returned as an answer.
 */
export function pythonOnThisThread(runtime: () => string | RuntimeFiles): Python {
  let started: ReturnType<typeof boot> | undefined;
  return async ({ method, target, request }, progress = () => {}) => {
    let handle;
    try {
      handle = await (started ??= boot(runtime()));
    } catch (error) {
      started = undefined;
      return failure(`Python cannot start. Is env.runtime the runtime folder? ${error}`);
    }
    try {
      return await handle(method, target, request, progress);
    } catch (error) {
      const isFatal = Object(error).pyodide_fatal_error === true;
      if (isFatal) started = undefined;
      return { ...failure(`${error}`), isFatal };
    }
  };
}

function failure(message: string): Answer {
  return { error: { name: "Error", message } };
}

/** Returns the buffers of all arrays in an answer, so that they can be transferred. */
export function buffersIn(value: unknown): ArrayBuffer[] {
  if (value instanceof Uint8Array) return [value.buffer as ArrayBuffer];
  return value && typeof value === "object" ? Object.values(value).flatMap(buffersIn) : [];
}
