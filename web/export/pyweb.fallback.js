// pyweb, MIT licence. Built from web/src/lite.ts by `npm run build:export`.
// web/src/models/fallback.ts
import { InputError as P, ModelError as I, UnsupportedError as U } from "./pyweb.js";

// web/src/executor/values.ts
var b = (e) => new TextEncoder().encode(JSON.stringify(e)), h = (e) => JSON.parse(new TextDecoder().decode(e));
function g(e) {
  return new Uint8Array(e.buffer, e.byteOffset, e.byteLength);
}

// web/src/tensor.ts
import { InputError as S, UnsupportedError as $ } from "./pyweb.js";
var T = {
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array
};

// web/src/models/fallback.ts
var w = Promise.resolve();
function d(e) {
  let r = w.then(e);
  return w = r.catch(() => {
  }), r;
}
var A = (e) => e instanceof Error ? e.message : `${e}`;
function D(e, { type: r, shape: t, bytes: o }) {
  return r === "string" ? new e.Tensor(r, h(o), t) : new e.Tensor(r, new T[r](o.buffer), t);
}
function V({ type: e, dims: r, data: t }) {
  return { type: e, shape: r, bytes: Array.isArray(t) ? b(t) : g(t) };
}
function O({ name: e, isTensor: r, type: t, shape: o }) {
  if (!r) throw new U(`'${e}' is no tensor.`);
  let n = o?.length ? o.map((a) => a === "" ? null : a) : null;
  return { name: e, type: t, shape: n, containers: [] };
}
async function G(e, r, t, o) {
  let n = await d(() => e.InferenceSession.create(r, o)).catch((s) => {
    throw new I(`onnxruntime-web cannot open the model: ${A(s)}`);
  }), a = {
    provider: t,
    async run(s, u) {
      let m = [...s].map(([i, c]) => [i, D(e, c)]);
      try {
        let i = await d(() => n.run(Object.fromEntries(m), u));
        return u.map((c) => V(i[c]));
      } catch (i) {
        throw new P(`the model cannot run on these inputs: ${A(i)}`);
      }
    },
    release: () => d(() => n.release()).catch(() => {
    })
    // it may be released already
  }, p = () => Promise.reject(new U("generate needs WebGPU."));
  try {
    return {
      inputs: n.inputMetadata.map(O),
      outputs: n.outputMetadata.map(O),
      fallback: a,
      entry: async (s, u) => ({ name: "", outputs: u }),
      decoder: p,
      step: p,
      plans: () => [],
      load: async () => {
      }
    };
  } catch (s) {
    throw await a.release(), s;
  }
}
var x = /* @__PURE__ */ new Map();
async function v(e, r) {
  let t = (n) => import(
    /* @vite-ignore */
    /* webpackIgnore: true */
    n
  ), o = URL.createObjectURL(new Blob([r], { type: "text/javascript" }));
  try {
    return await t(e).catch(() => t(o));
  } catch (n) {
    let a = "The page's content security policy must allow it, or blob:, as a script-src.";
    throw new I(`${e} cannot be imported. ${a}`, { cause: n });
  } finally {
    URL.revokeObjectURL(o);
  }
}
async function R(e, { script: r, wasm: t, model: o, externalData: n }, a, p) {
  let s = [r, t, o, ...n], u = s.reduce((f, { size: y }) => f + y, 0), m = 0, [i, c, B, ...N] = await Promise.all(
    s.map((f) => e.read(f, p, (y) => a(m += y, u)))
  ), l = x.get(r.sha256) ?? await v(e.urlOf(r), i);
  return x.set(r.sha256, l), Object.assign(l.env.wasm, { wasmBinary: c, numThreads: 1 }), G(l, B, "wasm", {
    externalData: n.map(({ path: f }, y) => ({ path: f, data: N[y] }))
  });
}
export {
  G as openOnOrt,
  R as openShipped
};
