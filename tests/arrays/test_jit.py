"""`jit`, `grad`, and how arrays meet sessions, custom operators and other libraries."""

import asyncio
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import pyweb
import pyweb.numpy as xp
from pyweb import nn
from pyweb.training import Trainer
from tests.arrays.test_namespace import assert_same
from tests.graphs import model_of, noise, session_of


def nearest(points, queries, xp=xp):
    return xp.argmin(((queries[:, None] - points) ** 2).sum(axis=-1), axis=1)


def test_new_sizes_are_neither_traced_nor_compiled():
    traces = []
    jitted = pyweb.jit(lambda *arrays: traces.append(1) or nearest(*arrays))
    for step, (n, m, width) in enumerate([(50, 7, 3), (9, 9, 3), (1000, 33, 2), (6, 200, 17)]):
        points, queries = noise(n, width), noise(m, width, seed=1)
        assert_same(jitted(points, queries), nearest(points, queries, np))
        if step == 0:
            compiled = jitted.stats.programs_compiled
    assert (len(traces), jitted.stats.programs_compiled) == (1, compiled)
    assert jitted.stats.readbacks == 0


def test_elementwise_work_is_one_dispatch_for_any_numbers():
    jitted = pyweb.jit(lambda x, rate, shift: xp.tanh(x * (rate / 2) + shift) / x.shape[0])
    for n, rate, shift in [(5, 0.5, 1), (300, -2.0, 7)]:
        x = noise(n)
        assert_same(jitted(xp.asarray(x), rate, shift), np.tanh(x * (rate / 2) + shift) / n)
    assert (jitted.stats.plans_built, jitted.stats.dispatches) == (1, 2)
    assert jitted(x.astype(np.float16), 0.5, 1).dtype == np.float16


def test_python_may_use_sizes_as_numbers():
    def function(x, count):
        n = x.shape[0]
        total = (
            sum(x[i] for i in range(count)) * n**-0.5 / float(np.sqrt(n)) + 1 / n - 0.5 * n + 2**n
        )
        return [total, *x] if n < 4 else {"total": total + (n // x[0]), "none": None}

    jitted = pyweb.jit(function)
    for n, count in [(3, 2), (5, 2), (2, 1), (3, 3), (3, 2)]:
        got, want = jitted(noise(n), count), function(noise(n), count)
        assert type(got) is type(want)
        assert_same(*([x["total"], x["none"]] if n >= 4 else x for x in (got, want)))


def test_static_arguments_methods_and_captured_arrays():
    class Pair(NamedTuple):
        low: object
        high: object

    class Model:
        shift = xp.asarray([1.0, 2.0])

        @pyweb.jit(static_argnames="gain")
        def apply(self, pair, gain, *, flip=False):
            low, high = pair[::-1] if flip else pair
            return Pair(low + self.shift, pyweb.jit(xp.square)(high) if gain > 1 else high)

    model, pair = Model(), Pair(noise(2), noise(3))
    assert_same(model.apply(pair, 1.5), (pair.low + np.float32([1, 2]), pair.high**2))
    assert_same(model.apply(pair[::-1], gain=0.5, flip=True).high, pair.high)


def test_a_result_never_shares_the_callers_memory():
    x = noise(4)
    same = pyweb.jit(lambda x: x)(x)
    x[:] = 0
    assert_same(same, noise(4))


@pytest.mark.parametrize(
    ("function", "way_out"),
    [
        (lambda x, _: x if x.sum() > 0 else -x, "xp.where"),
        (lambda x, _: np.asarray(x), "after the jitted function has returned"),
        (lambda x, rate: x * float(rate), "static_argnames"),
        (lambda x, _: x[x > 0], "xp.where"),
    ],
)
def test_reading_a_traced_value_names_the_way_out(function, way_out):
    with pytest.raises(pyweb.InputError, match=way_out):
        pyweb.jit(function)(noise(3), 0.5)


def test_a_traced_array_cannot_leave_its_function():
    kept = []
    pyweb.jit(lambda x: kept.append(x) or x)(noise(3))
    for use in (lambda x: x + kept[0], pyweb.jit(lambda x: x + kept[0])):
        with pytest.raises(pyweb.InputError, match="outside the function"):
            use(xp.zeros(3))


def test_awaiting_threads_and_pickling():
    doubled, x = pyweb.jit(lambda x: 2 * x), noise(5)

    async def call():
        return await (await doubled.run_async(x))

    np.testing.assert_array_equal(asyncio.run(call()), 2 * x, strict=True)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: doubled(xp.asarray(x) + n), range(1, 40))
        assert_same(list(results), [2 * (x + n) for n in range(1, 40)])
    assert_same(pickle.loads(pickle.dumps(doubled(x))), 2 * x)


def loss(weights, x, y, xp=xp):
    hidden = xp.tanh(x @ weights["layers"][0] + weights["bias"])
    return xp.mean((hidden @ weights["layers"][1] - y) ** 2)


def differences(function, x):
    """The gradient by central differences, in float64."""
    x, steps = x.astype(np.float64), 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(function(x + step) - function(x - step)) / 2e-6 for step in steps]
    return np.float32(slopes).reshape(x.shape)


def test_gradients_are_nested_as_the_weights_are():
    a, b, bias = noise(3, 4), noise(4, seed=1), noise(4, seed=2)
    weights = {"layers": [a, b], "bias": bias, "unused": (bias,)}
    step = pyweb.jit(pyweb.value_and_grad(loss))
    for rows in (6, 11):
        x, y = noise(rows, 3, seed=3), noise(rows, seed=4)

        def at(changed, x=x, y=y):
            return loss(weights | changed, x.astype(float), y, np)

        value, slopes = step(weights, x, y)
        assert_same(value, np.float32(at({})))
        assert_same(slopes["layers"][0], differences(lambda a: at({"layers": [a, b]}), a))
        assert_same(slopes["bias"], differences(lambda bias: at({"bias": bias}), bias))
        assert_same(slopes["unused"], (0 * bias,))
    assert step.stats.plans_built == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.logaddexp(x, 0),
        lambda xp, x: xp.atan2(x[0], x[1] + 3) + xp.atan2(x[1] + 3, x[0]) + xp.hypot(x[0], 2),
        lambda xp, x: xp.sort(x)[:, :2] * xp.cumulative_sum(x, axis=1)[:, ::-2],
        lambda xp, x: xp.std(x, axis=0) * xp.roll(x, 1)[[0, 0, 1]] + xp.einsum("ij,ik", x, x),
        lambda xp, x: xp.pad(x, 1, mode="reflect") ** 3,
    ],
)
def test_gradients_of_composed_functions(function):
    x = noise(2, 3)
    x[0, 0] = 0
    got = pyweb.grad(lambda x: xp.sin(function(xp, x)).sum())(xp.asarray(x, device="cpu"))
    assert_same(got, differences(lambda x: np.sin(function(np, x)).sum(), x))


def test_the_options_of_grad():
    x = np.float32([1, 2, 3])
    assert_same(pyweb.grad(pyweb.grad(lambda x: x**3))(2.0), np.float32(12))
    slopes, aux = pyweb.grad(lambda a, b: ((a * b).sum(), a), (0, 1), has_aux=True)(x, 2.0)
    assert_same((*slopes, aux), (0 * x + 2, np.float32(6), x))
    assert_same(pyweb.grad(lambda x: (x * nn.stop_gradient(x)).sum())(x), x)
    changed = pyweb.grad(lambda x: (x.at[0].set(x[2]).at[[1, 1]].add(x[0]) ** 2).sum())
    assert_same(changed(x), np.float32([16, 8, 12]))
    for function, given in [(lambda x: x, x), (xp.sum, np.arange(3)), (lambda x: (x, x), 1.0)]:
        with pytest.raises(pyweb.InputError):
            pyweb.grad(function)(given)


def test_grad_outside_jit_reads_its_surroundings_afresh():
    scale = [1.0]
    slope = pyweb.grad(lambda x: x * scale[0])
    assert float(slope(1.0)) == 1
    scale[0] = 3.0
    assert float(slope(1.0)) == 3


def test_a_session_takes_an_array_without_a_copy(monkeypatch):
    session, x = session_of(model_of("y = Neg(x)", {"x": noise(4, 4)})), xp.asarray(noise(4, 4))
    for name in ("download_all", "copy"):
        monkeypatch.setattr(f"pyweb.executor.transfer.{name}", None)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -noise(4, 4))


@pyweb.custom_kernel(
    "org.example", "Lagged", "fn element(i: u32) -> f32 { return x0(i + u32(lag)) - x0(i); }"
)
def lagged(x, *, lag=1):
    return [x[0] - lag]


def test_a_custom_kernel_is_called_on_arrays():
    x = noise(9)
    assert_same(lagged(xp.asarray(x)), x[1:] - x[:-1])
    fused = pyweb.jit(lambda x: abs(lagged(x, lag=2)))
    assert_same(fused(x), abs(x[2:] - x[:-2]))
    assert (fused.stats.dispatches, lagged([9], lag=3)) == (1, [6])
    with pytest.raises(pyweb.UnsupportedError, match=r"lagged at test_jit\.py:\d+ has no grad"):
        pyweb.grad(lambda x: lagged(x).sum())(x)


def test_custom_operators_and_losses_get_arrays():
    @pyweb.custom_op("org.example", "Centred")
    def centred(op, x):
        assert isinstance(x, xp.Array)
        return op.Relu(x - x.mean(axis=0))[::-1] + xp.arange(x.shape[1])

    x, w = noise(4, 3), noise(3, 3)
    model = model_of("y = org.example.Centred(x)", {"x": x})
    model.opset_import.add(domain="org.example", version=1)
    want = np.maximum(x - x.mean(0), 0)[::-1] + np.arange(3)
    np.testing.assert_allclose(session_of(model).run(None, {"x": x})[0], want, atol=1e-6)

    model = model_of("y = MatMul(x, w)", {"x": x}, {"w": w})
    trainer = Trainer(model, train="w", loss=lambda op, y, goal: xp.abs(y - goal).sum(axis=1))
    np.testing.assert_allclose(
        trainer.gradients({"x": x}, x)["w"], x.T @ np.sign(x @ w - x) / 4, 1e-5
    )


def test_explain_and_profile_name_the_lines():
    jitted, arrays = pyweb.jit(nearest), (noise(40, 3), noise(5, 3))
    explained = jitted.explain(*arrays)
    assert jitted.stats.dispatches == 0
    assert "subtract" in str(explained) and "test_jit.py:" in str(explained)
    profiled = jitted.profile(*arrays)
    assert [x.kernel.wgsl for x in profiled.costs] == [x.wgsl for x in explained.kernels]
    assert profiled.seconds > 0 and "GFLOP/s" in str(profiled)


def test_an_export_runs_without_the_function(tmp_path):
    shift = xp.asarray(noise(3))

    @pyweb.jit
    def score(data, gain):
        return {"best": nearest(data["points"], data["queries"] * gain + shift)}

    data = {"points": noise(8, 3), "queries": noise(2, 3)}
    shapes = {"data.points": ("n", 3), "data.queries": ("m", 3)}
    score.export(tmp_path, data, 1.0, shapes=shapes, ranges={"n": (1, 100), "m": (1, 100)})
    session = pyweb.InferenceSession(tmp_path / "model.json")
    points, queries = noise(70, 3), noise(11, 3, seed=1)
    (got,) = session.run(["best"], {"data.points": points, "data.queries": queries, "gain": 0.5})
    np.testing.assert_array_equal(got, nearest(points, queries * 0.5 + noise(3), np))
    with pytest.raises(pyweb.InputError, match=r"data\.points"):
        score.export(tmp_path, data, 1.0, shapes={"points": ("n", 3)})


LIBRARIES = """
import numpy as np, pytest, sklearn, pyweb.numpy as xp
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

sklearn.set_config(array_api_dispatch=True)
a, b = (np.random.default_rng(n).normal(size=(n, 4)).astype("f4") for n in (5, 7))
for function, arrays in [(rbf_kernel, (a, b)), (rbf_kernel, (a,)), (softmax, (a,))]:
    got = function(*map(xp.asarray, arrays))
    assert isinstance(got, xp.Array) and got.device != "cpu"
    np.testing.assert_allclose(got, function(*arrays), rtol=1e-5, strict=True)

precise = np.random.default_rng(0).random((4, 3))
for function in (rbf_kernel, cosine_similarity, softmax):
    got = function(xp.asarray(precise))
    np.testing.assert_allclose(got, function(precise), rtol=1e-12, strict=True)

x = xp.zeros((2, 2))
row = x[0]
x[0] = 1
assert (x.tolist(), row.tolist()) == ([[1, 1], [0, 0]], [0, 0])
with pytest.raises(TypeError):
    x[1][0] = 1
"""


def test_scikit_learn_and_scipy_dispatch_to_these_arrays():
    """In a process of its own, since SciPy reads the variable when it is imported."""
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", LIBRARIES], env=environment, check=True)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual, names = (Path(__file__).parents[2] / "docs/arrays.md").read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, names)
    np.testing.assert_allclose(names["weights"]["w"], [1, 2, 3], atol=1e-3)
    feeds = {"points": noise(300, 3), "queries": noise(9, 3, seed=1)}
    (got,) = pyweb.InferenceSession("site/model.json").run(["output"], feeds)
    np.testing.assert_array_equal(got, nearest(*feeds.values(), np))
