// Sends calls to Python. It runs in a worker, unless the app supplies its own GPUDevice.

import { env, type RuntimeFiles } from "../env.js";
import * as errors from "../errors.js";
import { absolute } from "./files.js";
import { type Call, type Progress, type Python, pythonOnThisThread } from "./python.js";

declare const WORKER_SOURCE: string;
declare function packagedRuntime(): RuntimeFiles;

/** Returns `env.runtime` or else the package's own files, with each URL made absolute. */
function runtime(): string | RuntimeFiles {
  const given = env.runtime ?? packagedRuntime();
  if (typeof given === "string" || given instanceof URL) {
    return absolute(String(given).replace(/\/?$/, "/"));
  }
  const files = Object.entries(given);
  if (!files.length) {
    throw new errors.PywebError("set env.runtime to the URL of pyweb's runtime folder.");
  }
  return Object.fromEntries(
    files.map(([name, x]) => [name, typeof x === "string" ? absolute(x) : x]),
  );
}

function startWorker(): Worker {
  const source = new Blob([WORKER_SOURCE], { type: "text/javascript" });
  return new Worker(URL.createObjectURL(source), { type: "module", name: "pyweb" });
}

/** Returns a `Python` whose worker starts at the first call, and again after it has failed. */
function pythonInWorker(onEnd: () => void): Python {
  let worker: Worker | undefined;
  return (call, progress) =>
    new Promise((resolve) => {
      const mayBeFirst = ["open", "tokenizer"].includes(call.method);
      const message = { ...call, runtime: mayBeFirst ? runtime() : undefined };
      worker ??= startWorker();
      worker.onmessage = ({ data }) => {
        if (data.answer) resolve(data.answer);
        else progress?.(...(data.progress as Parameters<Progress>));
      };
      worker.onerror = (event) => {
        const reason = event.message ?? "does the page's security policy allow blob: workers?";
        onEnd();
        resolve({ error: { name: "Error", message: `the worker failed: ${reason}` } });
        worker?.terminate();
        worker = undefined;
      };
      worker.postMessage(message);
    });
}

/** A queue of calls to one Python. */
export class Channel {
  /** Counts the times that Python has ended, and has taken all of its objects with it. */
  restarts = 0;
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly target: Python) {}

  /** Makes the call after all earlier ones. Python's error is thrown as the class of its name. */
  async call<T>(call: Call, progress?: Progress): Promise<T> {
    const answer = this.#last.then(() => this.target(call, progress));
    this.#last = answer.catch(() => {});
    const { value, error, isFatal } = await answer;
    if (isFatal) this.restarts++;
    if (!error) return value as T;
    const ErrorClass = errors[error.name as keyof typeof errors] ?? errors.PywebError;
    throw new ErrorClass(error.message);
  }
}

const finalizers = new FinalizationRegistry<() => unknown>((release) => release());
let handles = 0;

/** A model that Python keeps open until the handle is released or garbage-collected. */
export class Handle {
  readonly #target = ++handles; // never used again, so a stale handle cannot reach another model
  readonly #restarts: number;
  #isReleased = false;

  constructor(private readonly channel: Channel) {
    this.#restarts = channel.restarts;
    finalizers.register(this, releaser(channel, this.#target), this);
  }

  get isAlive(): boolean {
    return !this.#isReleased && this.#restarts === this.channel.restarts;
  }

  call<T>(method: string, request: object, progress?: Progress): Promise<T> {
    return this.channel.call<T>({ method, target: this.#target, request }, progress);
  }

  async release(): Promise<void> {
    finalizers.unregister(this);
    const release = this.isAlive && releaser(this.channel, this.#target);
    this.#isReleased = true;
    if (release) await release();
  }
}

/** Returns a function that closes a model, unless Python has ended. It holds no handle. */
function releaser(channel: Channel, target: number) {
  const { restarts } = channel;
  return () =>
    restarts === channel.restarts && channel.call({ method: "release", target }).catch(() => {});
}

export const toWorker: Channel = new Channel(pythonInWorker(() => toWorker.restarts++));
export const onPage = new Channel(pythonOnThisThread(runtime));
