// Times one runtime in this page. pyweb, its export and onnxruntime-web are called the same way.

const ARRAYS = {
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  int64: BigInt64Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};
const RUNNERS = {
  pyweb: ["./pyweb.js", "model.onnx"],
  export: ["./export/pyweb.js", "export/model.json"],
  peer: ["./ort/ort.webgpu.min.mjs", "model.onnx"],
};
let session, feeds;

/** Loads the runtime and the model, and runs once. The seconds count from the navigation. */
async function runFirst(runner) {
  const [script, model] = RUNNERS[runner];
  const [library, encoded] = await Promise.all([
    import(script),
    fetch("feeds.json").then((response) => response.json()),
  ]);
  if (runner === "pyweb") library.env.runtime = "runtime/";
  if (runner === "peer") library.env.wasm.wasmPaths = new URL("ort/", location.href).href;
  session = await library.InferenceSession.create(model, { executionProviders: ["webgpu"] });
  const tensor = ({ type, data, shape }) =>
    new library.Tensor(type, new ARRAYS[type](Uint8Array.fromBase64(data).buffer), shape);
  feeds = Object.fromEntries(Object.entries(encoded).map(([name, x]) => [name, tensor(x)]));
  const results = await session.run(feeds);
  const seconds = performance.now() / 1e3;
  const outputs = session.outputNames.map((name) => {
    const { type, dims, data } = results[name];
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    return { type, shape: dims, data: bytes.toBase64() };
  });
  return { seconds, outputs };
}

export const firstRun = runFirst(location.search.slice(1));

/** Runs again, and returns the milliseconds. */
export async function warmRun() {
  const start = performance.now();
  await session.run(feeds);
  return performance.now() - start;
}

export const release = () => session.release();
