// Runs exports with an export's script, in a page or in Node, and answers as `run_cases` does.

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

// Node 20 has base64 only in its own Buffer.
const { Buffer } = globalThis;
const toBase64 = (bytes) => bytes.toBase64?.() ?? Buffer.from(bytes).toString("base64");
const fromBase64 = (text) =>
  Uint8Array.fromBase64?.(text) ?? new Uint8Array(Buffer.from(text, "base64"));

function decode(Tensor, value) {
  if (!value || Array.isArray(value)) return value && value.map((item) => decode(Tensor, item));
  if (value.strings) return new Tensor("string", value.strings, value.shape);
  const type = value.type in ARRAYS ? value.type : `uint${8 * value.width}`;
  return new Tensor(type, new ARRAYS[type](fromBase64(value.data).buffer), value.shape);
}

function encode(value) {
  if (!value || Array.isArray(value)) return value && value.map(encode);
  const { type, dims: shape, data } = value;
  if (type === "string") return { shape, strings: data };
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return { shape, type, data: toBase64(bytes) };
}

async function runCase({ InferenceSession, Tensor }, url, { feeds, variants }) {
  const outputs = [];
  let session;
  try {
    session = await InferenceSession.create(url, { variants, cache: false });
    for (const run of feeds) {
      const tensors = Object.entries(run).map(([name, value]) => [name, decode(Tensor, value)]);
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

/** Runs each case on the export in `folder` that has its number. `pyweb` is the script. */
export async function runCases(pyweb, folder, cases) {
  const answers = [];
  for (const [number, entry] of cases.entries()) {
    const url = new URL(`${number}/model.json`, folder);
    answers.push({ ...(await runCase(pyweb, url, entry)), in_browser: true });
  }
  return JSON.stringify(answers);
}
