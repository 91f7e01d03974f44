// The page of firefox_waits.py. It uses pyweb's device as the Python side would.

const REPEATS = 31;
const START_UP_MS = 12_000; // for which a new profile keeps the browser busy

async function times(work) {
  const samples = [];
  while (samples.length < REPEATS) {
    const start = performance.now();
    // oxlint-disable-next-line no-await-in-loop -- each is timed alone
    await work();
    samples.push(performance.now() - start);
  }
  return samples;
}

async function measure(deviceSource, countShader, piece) {
  await new Promise((resolve) => setTimeout(resolve, START_UP_MS));
  // oxlint-disable-next-line no-eval -- as Pyodide loads it
  const gpu = await globalThis.eval(deviceSource).open(countShader, {});
  const [buffer, readback] = [gpu.createBuffer(piece, "storage"), gpu.createBuffer(16, "readback")];
  const upload = (data) => () => {
    gpu.device.queue.writeBuffer(buffer, 0, data);
    return gpu.flush();
  };
  const read = () => gpu.read(readback, 16, gpu.submit(null, [[buffer, 0, 16]], readback), []);
  return {
    "a readback": await times(read),
    "an upload of 16 bytes": await times(upload(new Uint8Array(16))),
    [`an upload of ${piece / 2 ** 20} MiB`]: await times(upload(new Uint8Array(piece))),
  };
}

export async function report(...given) {
  const body = JSON.stringify(await measure(...given).catch(String));
  await fetch("/", { method: "POST", body });
}
