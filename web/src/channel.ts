// The way to a Python: in a worker, or on the page for a device that cannot leave it.

import { env, type RuntimeFiles } from "./env.js";
import * as errors from "./errors.js";
import { buffersIn, type Call, type Progress, type Python, python } from "./python.js";

declare const WORKER_SOURCE: string;

function runtime(): string | RuntimeFiles {
  const given = env.runtime;
  if (!given) throw new errors.PywebError("set env.runtime to the URL of pyweb's runtime folder.");
  if (typeof given !== "string" && !(given instanceof URL)) return given;
  return new URL(String(given).replace(/\/?$/, "/"), location.href).href;
}

function inWorker(): Python {
  let worker: Worker | undefined;
  return (call, progress) =>
    new Promise((resolve) => {
      const message = { ...call, runtime: call.method === "create" ? runtime() : undefined };
      const source = () => new Blob([WORKER_SOURCE], { type: "text/javascript" });
      worker ??= new Worker(URL.createObjectURL(source()), { type: "module", name: "pyweb" });
      worker.onmessage = ({ data }) =>
        data.answer ? resolve(data.answer) : progress?.(...(data.progress as Parameters<Progress>));
      worker.onerror = (event) => {
        const reason = event.message ?? "does the page's security policy allow blob: workers?";
        resolve({ error: { name: "Error", message: `the worker failed: ${reason}` } });
        worker?.terminate();
        worker = undefined;
      };
      worker.postMessage(message, buffersIn(call.request));
    });
}

export class Channel {
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly target: Python) {}

  /** Calls are made in turn, in the order given. */
  async call<T>(call: Call, progress?: Progress, device?: object): Promise<T> {
    const turn = this.#last.then(() => this.target(call, progress, device));
    this.#last = turn.catch(() => {});
    const { value, error } = await turn;
    if (!error) return value as T;
    throw new (errors[error.name as keyof typeof errors] ?? errors.PywebError)(error.message);
  }
}

export const toWorker = new Channel(inWorker());
export const onPage = new Channel(python(runtime));
