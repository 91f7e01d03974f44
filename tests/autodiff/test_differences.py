"""Gradients beside central differences of a forward run in float64, and the Gradient operator.

The forward run is NumPy's, since `onnx.reference` rounds erf and the norms to float32.
"""

import numpy as np
import pytest
from onnx import helper
from pyweb.host.doctor.recurrent_layers import recurrent

import pyweb
from pyweb.autodiff import attention
from pyweb.training import Trainer
from tests.autodiff.cases import CASES, Case, random_case
from tests.autodiff.checks import assert_gradients_close, slope_along, weighted_gradients
from tests.graphs import FAMILIES, assert_close, model_of, noise, session_of


def check_slopes(case, family):
    got, weighting = weighted_gradients(case, family)
    wide = {k: x.astype(float) if x.dtype.kind == "f" else x for k, x in case.arrays.items()}

    def loss(arrays):
        model = model_of(case.body, {}, wide | arrays, opset=case.opset)
        return (session_of(model, device="cpu").run(None, {})[0] * weighting).sum()

    largest = float(max(np.linalg.norm(x) for x in got.values()))
    for name, gradient in got.items():
        direction = noise(*gradient.shape, dtype=float, seed=7)
        wanted = slope_along(loss, {name: wide[name]}, {name: direction}, step=1e-6)
        assert (gradient * direction).sum() == pytest.approx(float(wanted), abs=1e-4 * largest), (
            name
        )


SWEEP = [*(x for x in CASES if x.is_slope), *map(random_case, range(100, 110))]


@pytest.mark.parametrize("number", range(len(SWEEP)), ids=lambda i: SWEEP[i].torch[:50])
def test_a_gradient_is_the_slope(number):
    check_slopes(SWEEP[number], FAMILIES[number % 2])


@pytest.mark.parametrize(
    "layer",
    [
        recurrent("LSTM", size=3, steps=4, batch=2, inputs="bhcp"),
        recurrent("GRU", size=3, steps=4, batch=2),
    ],
    ids=["peepholes", "reset before the product"],
)
def test_layers_that_pytorch_lacks(layer):
    check_slopes(Case(layer.body, "", layer.feeds | layer.constants), "")


def test_attention_in_blocks_of_queries(monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 64)
    arrays = {name: noise(1, 2, 11, 8, seed=ord(name)) for name in "qkv"}
    check_slopes(Case("y = Attention <is_causal = 1> (q, k, v)", "", arrays, 23), "")


def test_attention_keeps_no_scores():
    q = noise(1, 1, 8192, 8)
    model = model_of("y = Attention(q, k, k)", {"q": q}, {"k": q}, opset=23)
    trainer = Trainer(model, train="k", loss="y")
    assert np.isfinite(float(trainer.step({"q": q})))
    assert trainer.stats.gpu_bytes < 8192 * 8192 * 4 / 3


def with_gradient(xs, zs):
    feeds = {"a": noise(3, 4), "b": noise(4, 2), "c": noise(3, 2)}
    model = model_of("p = MatMul(a, b) t = Tanh(p) y = Mul(t, c)", feeds, outputs=["da", "db"])
    domain, extra = "ai.onnx.preview.training", {"zs": zs} if zs else {}
    node = helper.make_node("Gradient", xs + zs, ["da", "db"], domain=domain, xs=xs, y="y", **extra)
    model.graph.node.append(node)
    model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, feeds


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_the_gradient_operator(device):
    model, feeds = with_gradient(["a", "b"], ["c"])
    a, b, c = feeds.values()
    inner = c * (1 - np.tanh(a @ b) ** 2)
    assert_close(session_of(model, device=device).run(None, feeds), [inner @ b.T, a.T @ inner])


def test_the_gradient_operator_names_an_input_that_it_lacks():
    with pytest.raises(pyweb.ModelError, match=r"needs \['c'\]"):
        session_of(with_gradient(["a", "b"], [])[0])


def test_the_loss_of_a_dropped_arm_is_no_nan():
    x = np.float32([-1, 0, 4])
    body = "k = Greater(x, zero) r = Sqrt(x) y = Where(k, r, x)"
    got, weighting = weighted_gradients(Case(body, "", {"x": x, "zero": np.float32(0)}))
    assert_gradients_close(got, {"x": weighting * np.float32([1, 1, 0.25])})
