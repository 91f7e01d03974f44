// One run: it goes from plan to plan, through each one's stages and its exit, until one returns.

import { InputError, ModelError, PywebError } from "../errors.js";
import type { Model } from "../models/model.js";
import { distance, findPlan, type Match } from "./matching.js";
import type { Defer, Replayer, Wish } from "./replayer.js";
import type { HostCall, Jump, Loop, Plan, Reference, Return } from "./schema.js";
import { concatenated, itemAt, joinable, pack } from "./sequences.js";
import { element, fromBase64, integers, type NdArray, type Value, type Values } from "./values.js";

const MILLISECONDS_AT_A_TIME = 50; // of a loop; then other tasks and a cancellation can run

/** No plan accepts the inputs, and none can be compiled. */
export class NoPlan extends InputError {}

export interface Surroundings {
  model: Model;
  /** Is absent on NumPy. */
  replayer?: Replayer;
  /** Returns the two words that random operators hash. */
  entropy: () => NdArray;
  /** Is called before each plan, and throws if the run is to end. */
  check: () => void;
  signal?: AbortSignal;
}

type Arrays = Match["arrays"];

function resolve(reference: Reference, arrays: Arrays): Value {
  if (reference === null) return null;
  if (typeof reference === "number") return arrays.get(reference)!;
  if (Array.isArray(reference)) return reference.map((item) => resolve(item, arrays));
  return [
    ...(arrays.get(reference.list) as Value[]),
    ...reference.items.map((x) => arrays.get(x)!),
  ];
}

const resolveAll = (references: Reference[], arrays: Arrays) =>
  resolve(references, arrays) as Value[];

/** Maps each array of a plan's outputs to where its output is wanted. */
function wishesByArray({ exit, stages }: Plan, wishes: readonly Wish[]): Map<number, Wish> {
  const found = new Map<number, Wish>();
  if (exit.kind !== "return" || stages.some(({ kind }) => kind === "host")) return found;
  wishes.forEach((wish, index) => {
    for (const number of [exit.outputs[index]].flat()) {
      if (typeof number === "number" && (found.get(number) ?? "nowhere") === "nowhere") {
        found.set(number, wish);
      }
    }
  });
  for (const reference of exit.outputs) {
    if (reference && typeof reference === "object" && "items" in reference) {
      for (const number of reference.items) found.delete(number);
    }
  }
  for (const [, after] of exit.state) found.delete(after);
  return found;
}

export class Run {
  #lastPause = performance.now();

  constructor(private readonly around: Surroundings) {}

  /** Runs the plan called `name`, and returns its outputs. A discarded one must not be read. */
  async call(
    name: string,
    values: Values,
    wishes: readonly Wish[] = [],
    defer?: Defer,
  ): Promise<Value[]> {
    let drawn: NdArray | undefined; // all plans of one call share one draw
    const draw = () => (drawn ??= this.around.entropy());
    for (;;) {
      const match = await this.#match(name, values);
      const { plan, arrays } = match;
      await this.#stages(match, wishesByArray(plan, wishes), draw, defer);
      const { exit } = plan;
      if (exit.kind === "return") return this.#returned(exit, arrays);
      const given = values;
      values = new Map(plan.passedOn.map((key) => [key, given.get(key) ?? null]));
      for (const [key, reference] of plan.live) values.set(key, resolve(reference, arrays));
      if (exit.kind === "branch") {
        name = (await this.#scalar(arrays.get(exit.condition)!)) ? exit.ifTrue : exit.ifFalse;
      } else {
        const results = exit.kind === "loop" ? this.#loop(exit, arrays) : this.#jump(exit, arrays);
        values.set(exit.result, await results);
        name = exit.next;
      }
    }
  }

  /** Runs only the first plan, and leaves the session's random numbers as they are. */
  async rehearse(name: string, values: Values): Promise<void> {
    const match = await this.#match(name, values);
    try {
      await this.#stages(match, new Map(), () => integers("uint32", [2], [0, 0]));
    } catch (error) {
      if (!(error instanceof InputError)) throw error; // zeros need not be valid indices
    }
  }

  /** Returns the plan called `name` for these inputs, compiling one if needed and possible. */
  async #match(name: string, values: Values): Promise<Match> {
    const { model, check } = this.around;
    check();
    let match = findPlan(model.plans(name), values);
    if (model.python && (!match || distance(match))) {
      match = findPlan([await model.python.compile(name, values)], values);
    }
    if (!match) throw new NoPlan("no plan takes these inputs.");
    return match;
  }

  async #stages(
    match: Match,
    wishes: Map<number, Wish>,
    draw: () => NdArray,
    defer?: Defer,
  ): Promise<void> {
    const { model, replayer, signal } = this.around;
    const { plan, sizes, arrays } = match;
    for (const stage of plan.stages) {
      if (stage.kind === "gpu") {
        const isLast = stage === plan.stages.at(-1) && plan.exit.kind === "return";
        await replayer!.run(stage, match, { wishes, signal, defer: isLast ? defer : undefined });
      } else if (stage.kind === "host") {
        const inputs = await this.#onHost(resolve(stage.inputs, arrays));
        const results = await model.python!.compute(stage.number, inputs);
        stage.results.forEach((number, index) => arrays.set(number, results[index]!));
      } else if (stage.kind === "sizes") {
        const shape = stage.shape.map((axis) => sizes.registers[axis]!);
        arrays.set(
          stage.array,
          integers(
            stage.type,
            shape,
            stage.elements.map((x) => sizes.wide[x]!),
          ),
        );
      } else if (stage.kind === "constant") {
        const { type, shape, data } = stage;
        arrays.set(stage.array, { type, shape, bytes: fromBase64(data) });
      } else {
        arrays.set(stage.array, draw());
      }
    }
  }

  async #onHost(value: Value): Promise<Value[]> {
    return ((await this.around.replayer?.download(value)) ?? value) as Value[];
  }

  async #scalar(value: Value): Promise<number> {
    const [array] = (value as NdArray).bytes ? [value] : await this.#onHost([value]);
    return Number(element(array as NdArray));
  }

  /** Returns a plan's outputs, and writes the state that its kernels have not written in place. */
  #returned({ outputs, state }: Return, arrays: Arrays): Value[] {
    const { replayer } = this.around;
    const at = (number: number) => arrays.get(number) as NdArray;
    const memoryOf = (number: number) => at(number).buffer ?? at(number).bytes;
    const stale = state.filter(([before, after]) => memoryOf(before) !== memoryOf(after));
    const targets = stale.map(([before]) => at(before));
    const overwritten = new Set(stale.map(([before]) => memoryOf(before)));
    // An output, or another state's new content, may be the old content of a state.
    for (const number of stale.length
      ? [...outputs.flat(), ...stale.map(([, after]) => after)]
      : []) {
      if (typeof number !== "number" || !overwritten.has(memoryOf(number))) continue;
      const old = at(number);
      arrays.set(number, old.bytes ? { ...old, bytes: old.bytes.slice() } : replayer!.copy(old));
    }
    targets.forEach(({ buffer, bytes }, index) => {
      const content = at(stale[index]![1]);
      if (buffer) replayer!.device.put(content, buffer);
      else bytes!.set(content.bytes!);
    });
    return resolveAll(outputs, arrays);
  }

  async #jump(exit: Jump | HostCall, arrays: Arrays): Promise<Value[]> {
    const values = resolveAll(exit.values, arrays);
    if (exit.kind === "jump" && exit.operation === "list") return values;
    try {
      if (exit.kind === "call") {
        return await this.around.model.python!.call(exit.work, await this.#onHost(values));
      }
      const [items, position] = [values[0] as NdArray[], await this.#scalar(values[1]!)];
      if (exit.operation === "at") return [itemAt(items, position)];
      const [isNew, { replayer }] = [Boolean(await this.#scalar(values[2]!)), this.around];
      return pack(await joinable(items, replayer), position, isNew, replayer);
    } catch (error) {
      if (error instanceof PywebError) error.message = `${exit.node}: ${error.message}.`;
      throw error;
    }
  }

  async #loop(loop: Loop, arrays: Arrays): Promise<Value[]> {
    const { replayer } = this.around;
    const captured = resolveAll(loop.captured, arrays);
    const count = loop.count === null ? Infinity : await this.#scalar(arrays.get(loop.count)!);
    const stacks = Array.from({ length: loop.stacks }, (): NdArray[] => []);
    let carried = resolveAll(loop.carried, arrays);
    let going = loop.condition === null ? integers("bool", [], [1]) : arrays.get(loop.condition)!;
    const firstLease = replayer?.leased.length ?? 0;
    for (let iteration = 0; iteration < count && (await this.#scalar(going)); iteration++) {
      const inputs = [integers("int64", [], [iteration]), going, ...carried, ...captured];
      const values = new Map(loop.names.map((name, index) => [name, inputs[index] ?? null]));
      const outputs = await this.call(loop.body, values);
      if (loop.condition !== null) going = outputs.shift()!;
      const entries = outputs.splice(carried.length);
      carried = outputs;
      entries.forEach((entry, index) => stacks[index]!.push(asBlock(entry)));
      replayer?.holdToTheEnd(firstLease, entries);
      replayer?.sweep(firstLease, [going, carried]);
      if (performance.now() - this.#lastPause > MILLISECONDS_AT_A_TIME) {
        await new Promise((resume) => setTimeout(resume));
        this.#lastPause = performance.now();
      }
    }
    for (const stack of stacks) {
      const blocks = await joinable(stack, replayer);
      const joined = blocks.length ? concatenated(blocks, replayer) : null;
      const entries = new Map([["entries", blocks]]);
      carried.push(joined === undefined ? (await this.call(loop.stack, entries))[0]! : joined);
    }
    return carried;
  }
}

function asBlock(entry: Value): NdArray {
  if (entry && !Array.isArray(entry)) return { ...entry, shape: [1, ...entry.shape] };
  throw new ModelError("a loop can stack only tensors, not sequences or optionals.");
}
