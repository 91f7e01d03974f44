// Times one runtime in this page. pyweb and onnxruntime-web are called the same way.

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
let session, feeds;

/** Loads the runtime and the model, runs once, and returns the seconds and the outputs. */
export async function firstRun(runner, encodedFeeds) {
  const start = performance.now();
  const library = await import(runner === "pyweb" ? "./pyweb.js" : "./ort/ort.webgpu.min.mjs");
  if (runner === "pyweb") library.env.runtime = "runtime/";
  else library.env.wasm.wasmPaths = new URL("ort/", location.href).href;
  session = await library.InferenceSession.create("model.onnx", { executionProviders: ["webgpu"] });
  const tensor = ({ type, data, shape }) =>
    new library.Tensor(type, new ARRAYS[type](Uint8Array.fromBase64(data).buffer), shape);
  feeds = Object.fromEntries(Object.entries(encodedFeeds).map(([name, x]) => [name, tensor(x)]));
  const results = await session.run(feeds);
  const seconds = (performance.now() - start) / 1e3;
  const outputs = session.outputNames.map((name) => {
    const { type, dims, data } = results[name];
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    return { type, shape: dims, data: bytes.toBase64() };
  });
  return { seconds, outputs };
}

/** Runs again, and returns the milliseconds. */
export async function warmRun() {
  const start = performance.now();
  await session.run(feeds);
  return performance.now() - start;
}
