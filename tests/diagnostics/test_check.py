"""Finding the place of a wrong answer."""

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

import pyweb
from tests.graphs import assert_close, model_of, noise, session_of
from tests.planting import planted

FEEDS = {"x": noise(6, 16)}
BODY = """
    p = MatMul(x, w) r = Relu(p) ["soft"] s = Softmax(r) ["scale"] t = Mul(s, two)
    q = MatMul(t, w) y = Tanh(q)
"""
MODEL = model_of(BODY, FEEDS, {"w": noise(16, 16), "two": np.float32(2)})
HALF = {"x": np.full((2, 8), 200, np.float16)}
OVERFLOWING = model_of(
    '["big"] p = MatMul(x, w) y = MatMul(p, v)',
    HALF,
    {"w": np.full((8, 8), 100, np.float16), "v": np.full((8, 8), 2**-10, np.float16)},
)
OVERFLOWING.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_session_names_a_planted_fault():
    assert session_of(MODEL).check(FEEDS) is None
    with planted("softmax"):
        finding = session_of(MODEL).check(FEEDS)
    assert (finding.kind, finding.value, finding.nodes) == ("diverges", "t", ("soft", "scale"))


@pytest.mark.parametrize("reference", ["onnx", "onnxruntime"])
def test_the_command_writes_the_place_as_a_tiny_model(reference, capsys):
    onnx.save(MODEL, "model.onnx")
    command = ["check", "model.onnx", "--reference", reference]
    assert main(command) == 0
    with planted("softmax"):
        assert main(command) == 1
        assert "'t' differs" in capsys.readouterr().out
        assert main(["conformance", "pyweb-check"]) == 1
    assert main(["conformance", "pyweb-check"]) == 0
    tiny = onnx.load("pyweb-check/model.onnx")
    onnx.checker.check_model(tiny)
    assert [node.op_type for node in tiny.graph.node] == ["Softmax", "Mul"]


def test_an_overflow_of_stored_float16_is_named():
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.float32_activations", "0")
    finding = pyweb.InferenceSession(OVERFLOWING, options).check(HALF)
    assert (finding.kind, finding.nodes) == ("overflows", ("big",))
    session = session_of(OVERFLOWING)
    assert_close(session.run(None, HALF), [np.full((2, 8), 1250, np.float16)])
    assert session.check(HALF) is None


def test_a_rewrite_that_avoids_nan_is_no_finding():
    body = """s = Div(im, re) a = Atan(s) up = Greater(im, zero) more = Add(a, pi) less = Sub(a, pi)
              turned = Where(up, more, less) left = Less(re, zero) t = Where(left, turned, a)
              ["soft"] y = Softmax(t)"""
    feeds = {"im": np.float32([0, 2, -1]), "re": np.float32([0, 3, -2])}
    model = model_of(body, feeds, {"zero": np.float32(0), "pi": np.float32(np.pi)})
    assert session_of(model).check(feeds) is None
    with planted("softmax"):
        assert "soft" in session_of(model).check(feeds).nodes
