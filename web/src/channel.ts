// Sends calls to Python. It runs in a worker, unless the app supplies its own GPUDevice, which
// cannot leave the page.

import { env, type RuntimeFiles } from "./env.js";
import * as errors from "./errors.js";
import { buffersIn, type Call, type Progress, type Python, pythonOnThisThread } from "./python.js";

declare const WORKER_SOURCE: string;

/** Returns `env.runtime`, with a URL made absolute and ending in a slash. */
function runtime(): string | RuntimeFiles {
  const given = env.runtime;
  if (!given) throw new errors.PywebError("set env.runtime to the URL of pyweb's runtime folder.");
  if (typeof given !== "string" && !(given instanceof URL)) return given;
  return new URL(String(given).replace(/\/?$/, "/"), location.href).href;
}

function startWorker(): Worker {
  const source = new Blob([WORKER_SOURCE], { type: "text/javascript" });
  return new Worker(URL.createObjectURL(source), { type: "module", name: "pyweb" });
}

/** Returns a `Python` whose worker starts at the first call, and again after it has failed. */
function pythonInWorker(): Python {
  let worker: Worker | undefined;
  return (call, progress) =>
    new Promise((resolve) => {
      const message = { ...call, runtime: call.method === "create" ? runtime() : undefined };
      worker ??= startWorker();
      worker.onmessage = ({ data }) => {
        if (data.answer) resolve(data.answer);
        else progress?.(...(data.progress as Parameters<Progress>));
      };
      worker.onerror = (event) => {
        const reason = event.message ?? "does the page's security policy allow blob: workers?";
        resolve({ error: { name: "Error", message: `the worker failed: ${reason}` } });
        worker?.terminate();
        worker = undefined;
      };
      worker.postMessage(message, buffersIn(call.request));
    });
}

/** A queue of calls to one Python. */
export class Channel {
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly target: Python) {}

  /** Makes the call after all earlier ones. Python's error is thrown as the class of its name. */
  async call<T>(call: Call, progress?: Progress, device?: object): Promise<T> {
    const answer = this.#last.then(() => this.target(call, progress, device));
    this.#last = answer.catch(() => {});
    const { value, error } = await answer;
    if (!error) return value as T;
    const ErrorClass = errors[error.name as keyof typeof errors] ?? errors.PywebError;
    throw new ErrorClass(error.message);
  }
}

export const toWorker = new Channel(pythonInWorker());
export const onPage = new Channel(pythonOnThisThread(runtime));
