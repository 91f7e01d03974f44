// Makes calls to pyweb in Pyodide, on whichever thread this runs.

import { type Runtime, startPyodide } from "./runtime.js";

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

/** Starts Pyodide, and returns pyweb's function that answers calls. */
async function boot(runtime: Runtime, cache: RequestCache) {
  return (await startPyodide(runtime, cache)).pyimport("pyweb.api.bridge").handle;
}

/**
 * Returns a `Python` that starts at its first call, or at the next if starting failed.
 * Its calls never reject: a failure is returned as an answer.
 */
export function pythonOnThisThread(runtime: () => Runtime): Python {
  let started: ReturnType<typeof boot> | undefined;
  let cache: RequestCache = "default";
  return async ({ method, target, request }, progress = () => {}) => {
    let handle;
    try {
      handle = await (started ??= boot(runtime(), cache));
    } catch (error) {
      [started, cache] = [undefined, "reload"]; // the HTTP cache may hold what has failed
      return failure(`Python cannot start: ${(error as Error).message}`);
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
