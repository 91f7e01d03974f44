// Runs the exports in the folders 0, 1, ... beside it, and answers as `run_cases` does.

import { InferenceSession, Tensor } from "./0/pyweb.js";

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

function decode(value) {
  if (!value || Array.isArray(value)) return value && value.map(decode);
  if (value.strings) return new Tensor("string", value.strings, value.shape);
  const type = value.type in ARRAYS ? value.type : `uint${8 * value.width}`;
  return new Tensor(type, new ARRAYS[type](Uint8Array.fromBase64(value.data).buffer), value.shape);
}

function encode(value) {
  if (!value || Array.isArray(value)) return value && value.map(encode);
  const { type, dims: shape, data } = value;
  if (type === "string") return { shape, strings: data };
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return { shape, type, data: bytes.toBase64() };
}

async function runCase({ feeds, variants }, number) {
  const outputs = [];
  let session;
  try {
    const url = new URL(`${number}/model.json`, import.meta.url);
    session = await InferenceSession.create(url, { variants, cache: false });
    for (const run of feeds) {
      const tensors = Object.entries(run).map(([name, value]) => [name, decode(value)]);
      const results = await session.run(Object.fromEntries(tensors));
      outputs.push(encode(session.outputNames.map((name) => results[name])));
    }
    return { outputs, on_host: false };
  } catch (error) {
    return { error: `${error}`, run: session && outputs.length };
  } finally {
    await session?.release();
  }
}

export async function runCases() {
  const cases = await (await fetch(new URL("request.json", import.meta.url))).json();
  const answers = [];
  for (const entry of cases) {
    answers.push({ ...(await runCase(entry, answers.length)), in_browser: true });
  }
  return JSON.stringify(answers);
}
