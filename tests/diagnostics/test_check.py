"""Finding the place of a wrong answer."""

from pathlib import Path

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
EXTERNAL = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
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


def amplifier(rounding):
    """Returns a model whose layers each round, and magnify what the last one got wrong."""
    layers = (
        f"p{i} = MatMul(x{i}, w) {rounding.format(i=i)} s{i} = Mul(r{i}, five) x{i + 1} = Sin(s{i})"
        for i in range(6)
    )
    constants = {"w": noise(64, 64) / 4, "five": np.float32(5)}
    constants |= {"step": np.float32(2**-11), "zero": np.int16(0)}
    body = " ".join(layers) + ' ["soft"] y = Softmax(x6)'
    return model_of(body, WIDE, constants)


WIDE = {"x0": noise(200, 64)}
ROUNDINGS = {
    "float16": "h{i} = Cast <to = 10> (p{i}) r{i} = Cast <to = 1> (h{i})",
    "qdq": "q{i} = QuantizeLinear(p{i}, step, zero) r{i} = DequantizeLinear(q{i}, step, zero)",
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_amplified_rounding_is_no_finding_and_hides_none(rounding, capsys):
    onnx.save(amplifier(ROUNDINGS[rounding]), "model.onnx")
    assert main(["check", "model.onnx"]) == 0
    assert "the model amplifies rounding" in capsys.readouterr().out
    assert session_of("model.onnx").check(WIDE) is None
    with planted("softmax"):
        assert "soft" in session_of("model.onnx").check(WIDE).nodes
        assert main(["check", "model.onnx"]) == main(["conformance", "pyweb-check"]) == 1
    assert main(["conformance", "pyweb-check"]) == 0
    assert [x.op_type for x in onnx.load("pyweb-check/model.onnx").graph.node][-1] == "Softmax"


def test_a_fault_in_a_float16_model_is_found():
    half = {"x": FEEDS["x"].astype(np.float16)}
    model = model_of(BODY, half, {"w": noise(16, 16, dtype=np.float16), "two": np.float16(2)})
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, "model.onnx")
    assert (session_of(model).check(half), main(["check", "model.onnx"])) == (None, 0)
    with planted("softmax"):
        assert "soft" in session_of(model).check(half).nodes
        assert main(["check", "model.onnx"]) == main(["conformance", "pyweb-check"]) == 1
    assert main(["conformance", "pyweb-check"]) == 0


def test_a_case_keeps_the_variants_and_the_tolerance_that_made_it_fail():
    onnx.save(MODEL, "model.onnx")
    with planted("matmul/tiled"):
        assert main(["check", "model.onnx", "--variants", "hardware", "--tolerance", "1e-5"]) == 1
        assert main(["conformance", "pyweb-check"]) == 1
    assert main(["conformance", "pyweb-check"]) == 0


def test_a_case_that_would_pass_is_not_saved(capsys):
    onnx.save(OVERFLOWING, "model.onnx")
    np.savez("feeds.npz", **HALF)
    assert main(["check", "model.onnx", "-i", "feeds.npz", "--no-float32-activations"]) == 1
    assert "No case was written" in capsys.readouterr().out
    assert not Path("pyweb-check").exists()


def test_a_model_whose_weights_are_a_link_can_be_checked():
    onnx.save(model_of("y = Add(x, w)", FEEDS, {"w": noise(6, 16)}), "model.onnx", **EXTERNAL)
    Path("weights").rename("blob")
    Path("weights").symlink_to("blob")
    assert main(["check", "model.onnx"]) == 0
