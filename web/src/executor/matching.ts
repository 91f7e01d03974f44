// Finds the plan that serves some values, and computes its sizes.

import type { Line, Plan, ValueType } from "./schema.js";
import { element, fromBase64, type NdArray, product, type Value, type Values } from "./values.js";

/** A size program's results: exact in `wide`, and as numbers in `registers`. */
export interface Sizes {
  wide: bigint[];
  registers: number[];
  /** How many of the guards that only affect speed have failed. */
  misses: number;
}

export interface Match {
  plan: Plan;
  sizes: Sizes;
  /** The plan's inputs by their numbers. Its stages add to them. */
  arrays: Map<number, Value>;
  /** How many of the inputs are not where the plan expects them. */
  misplaced: number;
}

const latest = new WeakMap<Plan, { key: string; sizes?: Sizes }>();

/** Returns the first plan whose guards all hold, or else the closest one that is valid. */
export function findPlan(plans: readonly Plan[], values: Values): Match | undefined {
  let nearest: Match | undefined;
  for (const plan of plans) {
    const found = match(plan, values);
    if (found && !distance(found)) return found;
    if (found && (!nearest || distance(found) < distance(nearest))) nearest = found;
  }
  return nearest;
}

/** Returns 0 if the compiler would have built this very plan for the values. */
export const distance = ({ sizes, misplaced }: Match) => sizes.misses + misplaced;

function match(plan: Plan, values: Values): Match | undefined {
  const arrays = new Map<number, Value>();
  let misplaced = 0;

  function bind(type: ValueType, value: Value): boolean {
    if (!type || !value) return type === value;
    if (Array.isArray(type)) {
      const isAsLong = Array.isArray(value) && value.length === type.length;
      return isAsLong && type.every((item, index) => bind(item, value[index] ?? null));
    }
    arrays.set("list" in type ? type.list : type.array, value);
    if ("list" in type || Array.isArray(value)) return "list" in type && Array.isArray(value);
    if (type.onHost !== Boolean(value.bytes)) misplaced++;
    return value.type === type.type && value.shape.length === type.rank;
  }

  if (!plan.inputs.every(([name, type]) => bind(type, values.get(name) ?? null))) return;
  for (const [number, content] of plan.pinned) {
    const [{ bytes }, wanted] = [arrays.get(number) as NdArray, fromBase64(content)];
    if (bytes?.length !== wanted.length || wanted.some((byte, i) => byte !== bytes[i])) return;
  }
  const symbols: (number | bigint)[] = [];
  for (const [number, isElement, position] of plan.symbols) {
    const value = arrays.get(number)!;
    if (Array.isArray(value)) symbols.push(value.length);
    else if (!isElement) symbols.push(value.shape[position]!);
    else if (value.bytes && position < product(value.shape)) symbols.push(element(value, position));
    else return;
  }
  const key = symbols.join();
  if (latest.get(plan)?.key !== key) latest.set(plan, { key, sizes: sizesOf(plan, symbols) });
  const { sizes } = latest.get(plan)!;
  return sizes && { plan, sizes, arrays, misplaced };
}

/** Runs a plan's size program. Returns nothing if a required guard fails. */
function sizesOf(plan: Plan, symbols: readonly (number | bigint)[]): Sizes | undefined {
  const wide: bigint[] = [];
  for (const line of plan.lines) {
    if (line[0] === "div" && !wide[line[2]]) return;
    wide.push(evaluate(line, wide, symbols));
  }
  let misses = 0;
  for (const [register, relation, isRequired] of plan.guards) {
    const value = wide[register]!;
    if (relation === "nonnegative" ? value >= 0n : !value === (relation === "zero")) continue;
    if (isRequired) return;
    misses++;
  }
  return { wide, registers: wide.map(Number), misses };
}

function evaluate(line: Line, wide: bigint[], symbols: readonly (number | bigint)[]): bigint {
  if (line[0] === "constant") return BigInt(line[1]);
  if (line[0] === "symbol") return BigInt(symbols[line[1]]!);
  if (line[0] === "sum") {
    const [, ...terms] = line;
    let sum = 0n;
    for (const [coefficient, ...factors] of terms) {
      sum += factors.reduce((result, factor) => result * wide[factor]!, BigInt(coefficient));
    }
    return sum;
  }
  const [a, b] = [wide[line[1]]!, wide[line[2]]!];
  if (line[0] === "div") return a / b - (a % b && a < 0n !== b < 0n ? 1n : 0n); // rounds down
  return a < b === (line[0] === "min") ? a : b;
}
