"""When matrix units are used, and that float16's narrow range never shows."""

import gzip
import json
import subprocess
from functools import partial
from importlib.resources import files

import gguf
import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

from pyweb.devices.features import FEATURES
from pyweb.devices.protocol import count_shader
from pyweb.library.gguf import matrix
from tests.gguf_blocks import gguf_matrix
from tests.graphs import assert_close, explain, kernels_of, model_of, noise, ort, session_of
from tests.kernel_cases import block_weights

pytestmark = pytest.mark.dawn

HALF_WEIGHTS = "w = Cast <to = 1> (b) y = MatMul(a, w)"
ATTENTION = """
    q = MatMul(a, w) k = MatMul(c, w) v = MatMul(d, w) kt = Transpose(k)
    p = MatMul(q, kt) s = Softmax(p) y = MatMul(s, v)
"""


def quantized(feeds, *, accuracy_level, factors=1.0):
    attributes, (b, s) = block_weights(64, 20)
    attributes = attributes.replace(">", f", accuracy_level = {accuracy_level}>")
    body = f"y = com.microsoft.MatMulNBits {attributes} (a, b, s)"
    return model_of(body, feeds, {"b": b, "s": np.float32(s * factors)})


def assert_close_along(axis, got, expected):
    """Holds each row or column to float16's rounding of its own largest value."""
    scale = abs(expected).max(axis, keepdims=True)
    np.testing.assert_allclose(got / scale, expected / scale, rtol=0, atol=2e-3)


def test_they_are_used_only_where_the_models_types_permit_it():
    feeds = {"a": noise(19, 64)}
    half = model_of(HALF_WEIGHTS, feeds, {"b": noise(64, 20, dtype=np.float16)})
    single = model_of("y = MatMul(a, b)", feeds, {"b": noise(64, 20)})
    for model, variants, kernel in [
        (half, "hardware", "matrix"),
        (half, "hardware, no_matrix_units", "tiled"),
        (half, "hardware, matmul=tiled", "tiled"),
        (half, "software", "registers"),
        (single, "hardware", "tiled"),
        *((quantized(feeds, accuracy_level=x), "hardware", "tiled") for x in (0, 1)),
        *((quantized(feeds, accuracy_level=x), "hardware", "matrix") for x in (2, 3, 4)),
    ]:
        assert kernels_of(session_of(model, variants), feeds) == [f"matmul/{kernel}"]


def test_attention_in_a_float32_model_is_not_rounded():
    feeds = {name: noise(40, 16, seed=i) for i, name in enumerate("acd")}
    model = model_of(ATTENTION, feeds, {"w": noise(16, 16)})
    assert "attention/tiled" in kernels_of(session_of(model, "hardware"), feeds)


def test_huge_and_tiny_rows_keep_their_digits_and_leave_the_others_alone():
    a, b = noise(19, 64), noise(64, 20, dtype=np.float16)
    session = session_of(model_of(HALF_WEIGHTS, {"a": a}, {"b": b}), "hardware")
    (plain,) = session.run(None, {"a": a})
    a[:6] *= np.float32([7e4, 1e9, 1e33, 1e-5, 1e-9, 1e-30])[:, None]
    (y,) = session.run(None, {"a": a})
    assert_close_along(1, y, np.float64(a) @ b)
    np.testing.assert_array_equal(y[6:], plain[6:])


def test_huge_and_tiny_quantized_columns_keep_their_digits():
    feeds, factors = {"a": noise(19, 64)}, 10.0 ** np.arange(-20, 20, 2)[:, None]
    model = quantized(feeds, accuracy_level=2, factors=factors)
    (y,) = session_of(model, "hardware").run(None, feeds)
    (exact,) = ort(quantized(feeds, accuracy_level=1, factors=factors), feeds)
    assert_close_along(0, y, exact)


# One type for each way to unpack, since a shader takes seconds to compile.
@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q5_1", "iq4_xs", "q2_k", "q4_k", "q6_k"])
def test_ggufs_formats_are_multiplied_within_float16s_rounding(name, monkeypatch):
    # A GGUF file's weights permit the rounding. Those of an ONNX node, which is simpler, do not.
    monkeypatch.setattr("pyweb.library.gguf.matrix", partial(matrix, permits_float16=True))
    feeds, data = {"a": noise(19, 512)}, gguf_matrix(name, 37, 512)
    body = f"""w = DequantizePacked <format = "gguf:{name}", shape = [37, 512]> (data)
               y = Gemm <transB = 1> (a, w)"""
    session = session_of(model_of(body, feeds, {"data": data.ravel()}, opset=29), "hardware")
    assert kernels_of(session, feeds) == ["matmul/matrix"]
    w = np.float64(gguf.dequantize(data, gguf.GGMLQuantizationType[name.upper()]))
    ordinary, extreme = feeds["a"], feeds["a"].copy()
    extreme[:4] *= np.float32([7e4, 1e20, 1e-9, 1e-20])[:, None]
    for a in (ordinary, extreme):
        assert_close_along(1, session.run(None, {"a": a})[0], np.float64(a) @ w.T)
    # Each row of the identity picks out a column of the weights, so no wrong one hides in a sum.
    (picked,) = session.run(None, {"a": np.eye(19, 512, 247, dtype=np.float32)})
    np.testing.assert_allclose(picked, w.T[247:266], rtol=1e-3, atol=1e-6)


def test_attention_beyond_float16s_range():
    feeds = {name: noise(40, 16, seed=i) / 3 for i, name in enumerate("acd")}
    model = model_of(f"w = Cast <to = 1> (b) {ATTENTION}", feeds, {"b": np.eye(16, dtype="f2")})
    session = session_of(model, "hardware")
    assert "attention/matrix" in kernels_of(session, feeds)
    for factors in [(1, 1, 1), (1e6, 1e-6, 1), (1e-6, 1e6, 1), (1, 1, 1e9), (1, 1, 1e-9)]:
        scaled = {k: x * np.float32(f) for (k, x), f in zip(feeds.items(), factors, strict=True)}
        assert_close(session.run(None, scaled), ort(model, scaled), 2e-3)


IN_NODE = """
import { readFileSync } from "node:fs";
import { create } from "webgpu";
import { Gpu } from "./browser.mjs";

const { count, known, shader } = JSON.parse(readFileSync(0));
const webgpu = (globalThis.kept = create(["enable-dawn-features=allow_unsafe_apis"]));
const gpu = await Gpu.open(count, known, { adapter: await webgpu.requestAdapter() });
await gpu.compile([shader]);
console.log(JSON.stringify(gpu.features));
process.exit();
"""


def test_a_browsers_api_names_the_same_units_and_compiles_their_kernel(tmp_path):
    """Debian's Chromium offers none. npm's `webgpu` is Dawn behind the browser's API."""
    feeds = {"a": noise(19, 64)}
    session = session_of(quantized(feeds, accuracy_level=2), "hardware")
    (kernel,) = explain(session, feeds).kernels
    shader = [kernel.wgsl, ["uniform", "storage", *["read-only-storage"] * 3], kernel.features]
    given = {"count": count_shader().source, "known": FEATURES, "shader": shader}
    subprocess.run(["npm", "install", "--silent", "--prefix", tmp_path, "webgpu@0.6.2"], check=True)
    (tmp_path / "browser.mjs").write_bytes((files("pyweb.devices") / "browser.js").read_bytes())
    command = ["node", "--input-type=module", "-e", IN_NODE]
    printed = subprocess.check_output(command, input=json.dumps(given), text=True, cwd=tmp_path)
    guessed = {"dot4", "broadcast"}  # from the adapter's name, which a browser may hide
    assert set(json.loads(printed)) - guessed == session.device._gpu.features - guessed


def test_an_export_has_one_more_family_of_plans(tmp_path):
    feeds = {"a": noise(19, 64)}
    onnx.save(model := quantized(feeds, accuracy_level=4), tmp_path / "model.onnx")
    assert main(["export", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "out")]) == 0
    entry = json.loads((tmp_path / "out/model.json").read_text())["plans"]["hardware"]
    plans = json.loads(gzip.decompress((tmp_path / "out" / entry["file"]).read_bytes()))["plans"]
    with_units = ("f16", "matrix:f16:f32:16x16x16:64", "subgroups")
    assert [tuple(x["features"]) for x in plans] == [with_units, ("dot4",), ()]
    exported = session_of(tmp_path / "out/model.json", "hardware")  # on units of 8×8×8
    assert_close(exported.run(None, feeds), ort(model, feeds), 2e-2)
