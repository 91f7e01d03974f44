"""`pyweb quantize`. What it writes must run alike on onnxruntime and on pyweb."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

from tests.graphs import assert_close, ints, model_of, noise, ort, session_of

FEEDS = {"ids": ints(3, 900, 77, 1023), "image": noise(1, 3, 8, 8)}
BODY = """
    e = Gather(table, ids) p = MatMul(e, w) g = Tanh(p) masked = Add(g, mask) s = Softmax(masked)
    c = Conv(image, filters, bias) f = Flatten <axis = 2> (c) r = Relu(f)
    h = Gemm <transB = 1> (r, v, shift) sum = Add(s, h)
    y = If(yes) <then_branch = a () => (float[4, 50] t) { t = Add(sum, g) },
                 else_branch = b () => (float[4, 50] u) { u = Neg(p) }>
"""
CONSTANTS = {
    "table": noise(1024, 64),
    "w": noise(64, 50) / 8,
    "mask": np.float32([0] * 49 + [-3e38]),
    "filters": noise(4, 3, 3, 3) / 5,
    "bias": noise(4),
    "v": noise(50, 36) / 6,
    "shift": noise(50),
    "yes": np.array(True),
}


def model(opset=17):
    made = model_of(BODY, FEEDS, CONSTANTS, opset=opset)
    made.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [4, 50]))
    return made


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("one.npz", **FEEDS)
    np.savez("two.npz", ids=ints(1, 2, 3, 4), image=noise(1, 3, 8, 8, seed=1))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("kind", "size", "error"),
    [("float16", 0.51, 2e-3), ("int8", 0.31, 1e-2), ("int4", 0.18, 0.12), ("qdq", 0.96, 3e-2)],
)
def test_smaller_and_nearly_the_same(kind, size, error, opset, capsys):
    onnx.save(model(opset), "model.onnx")
    data = "--calibration one.npz two.npz" if kind == "qdq" else "-i one.npz"
    assert main(f"quantize model.onnx --to {kind} {data}".split()) == 0
    assert "cosine" in capsys.readouterr().out
    written = f"model.{kind}.onnx"
    onnx.checker.check_model(written)
    assert os.path.getsize(written) < size * os.path.getsize("model.onnx")
    for outputs in (ort(written, FEEDS), session_of(written).run(None, FEEDS)):
        assert_close(outputs, ort("model.onnx", FEEDS), error)


def test_nothing_that_it_reads_is_overwritten(capsys):
    onnx.save(model(), "model.onnx", save_as_external_data=True, location="weights.bin")
    os.link("model.onnx", "linked.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for target in ("model.onnx", "linked.onnx", "weights.bin", "one.npz"):
        assert main(f"quantize model.onnx -i one.npz -o {target}".split()) == 1
        assert "would overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_what_cannot_be_done_is_said(capsys):
    onnx.save(model_of("y = Relu(x)", {"x": noise(2)}), "model.onnx")
    for flags, message in [("", "no float32 weights"), ("--to qdq", "needs --calibration")]:
        assert main(f"quantize model.onnx {flags}".split()) == 1
        assert message in capsys.readouterr().err


def quantized(original, kind, feeds):
    """Returns the converted model, after checking that onnxruntime gets nearly the same from it."""
    onnx.save(original, "model.onnx")
    np.savez("feeds.npz", **feeds)
    data = "--calibration" if kind == "qdq" else "-i"
    assert main(f"quantize model.onnx --to {kind} {data} feeds.npz -o new.onnx".split()) == 0
    assert_close(ort("new.onnx", feeds), ort("model.onnx", feeds), 3e-2)
    return onnx.load("new.onnx")


@pytest.mark.parametrize("kind", ["float16", "int8", "qdq"])
class TestUnusualGraphs:
    feeds = {"x": noise(2, 4, 32)}  # noqa: RUF012
    weight = noise(32, 32)

    def test_new_names_avoid_those_that_are_taken(self, kind):
        body = """
            y_float16 = MatMul(x, w) w_codes = Neg(y_float16) w_float16 = Neg(w_codes)
            y = MatMul(w_float16, w)
        """
        quantized(model_of(body, self.feeds, {"w": self.weight}), kind, self.feeds)

    def test_a_weight_may_come_from_a_constant_through_an_identity(self, kind):
        original = model_of("w = Identity(c) y = MatMul(x, w)", self.feeds)
        value = onnx.numpy_helper.from_array(self.weight)
        original.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=value))
        assert quantized(original, kind, self.feeds).ByteSize() < 0.6 * original.ByteSize()

    @pytest.mark.parametrize("ir_version", [3, 10])
    def test_an_initializer_that_can_be_fed_is_kept(self, kind, ir_version):
        constants = {"v": self.weight, "w": self.weight}
        original = model_of("p = MatMul(x, v) y = MatMul(p, w)", self.feeds, constants, opset=13)
        original.ir_version = ir_version
        for name in "vw" if ir_version == 3 else "v":
            original.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [32, 32]))
        inputs = [value.name for value in quantized(original, kind, self.feeds).graph.input]
        assert inputs == (["x"] if ir_version == 3 else ["x", "v"])

    def test_omitted_outputs_stay_omitted(self, kind):
        body = """
            p = MatMul(x, w) n, , , s = com.microsoft.SkipLayerNormalization(p, x, g) y = Add(n, s)
        """
        original = model_of(body, self.feeds, {"w": self.weight, "g": noise(32)})
        nodes = quantized(original, kind, self.feeds).graph.node
        assert ["n", "", "", "s"] in [node.output for node in nodes]

    def test_sparse_tensors_survive(self, kind):
        body = "p = MatMul(x, w) q = Add(p, a) y = Mul(q, b)"
        original = model_of(body, self.feeds, {"w": self.weight})
        tensor = onnx.numpy_helper.from_array
        a, b = (
            onnx.helper.make_sparse_tensor(tensor(noise(2), name), tensor(ints(1, 5)), [32])
            for name in "ab"
        )
        original.graph.sparse_initializer.append(a)
        original.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["b"], sparse_value=b))
        quantized(original, kind, self.feeds)


def test_other_commands_do_not_import_onnx_ir():
    script = "import sys, pyweb.host.cli; sys.exit('onnx_ir' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
