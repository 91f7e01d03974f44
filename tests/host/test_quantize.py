"""`pyweb quantize`. What it writes must run alike on onnxruntime and on pyweb."""

import os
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
