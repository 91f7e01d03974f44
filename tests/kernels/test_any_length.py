"""Scans and sorts take their number of passes as a size, so one plan serves every length."""

import numpy as np
import pytest

import pyweb
import pyweb.numpy as xp
from tests.graphs import FAMILIES, assert_close, model_of, noise, session_of

# Around the lengths at which either family needs another level, or a sort another pass.
LENGTHS = [1, 2, 16, 17, 32, 33, 64, 65, 129, 271, 272, 4096, 4159, 4160, 4352, 69_632, 266_240]


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "width"), [("int32", 1), ("int64", 5), ("float32", 8)])
def test_a_running_sum(family, dtype, width):
    sweep = [integers(2, n, width, dtype=dtype) for n in LENGTHS]
    axes = {"x": [2, "n", width]}
    model = model_of("y = CumSum(x, axis)", {"x": sweep[0]}, {"axis": np.array(1)}, axes=axes)
    session = session_of(model, family)
    for x in sweep:
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.cumsum(1))
    assert session.stats.plans_built == 1


def test_a_running_sum_keeps_what_precedes_a_nan_or_a_huge_element():
    x = abs(noise(3, 5000))
    x[0, 4100], x[1, 4100], x[2, :4100] = np.nan, 1e30, 0
    got = np.asarray(xp.cumsum(xp.asarray(x), axis=1))
    np.testing.assert_allclose(got, x.cumsum(1, np.float64), rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("reduction", "fold", "dtype"),
    [
        ("add", np.add, "int32"),
        ("mul", np.multiply, "int64"),
        ("min", np.minimum, "float32"),
        ("max", np.maximum, "int8"),
        ("add", np.logical_or, "bool"),
    ],
)
def test_a_scatter_reduces_runs_of_any_length(family, reduction, fold, dtype):
    def feeds_of(n):
        rows = np.random.default_rng(n).geometric(0.5, (n, 1)) % 12
        updates = integers(n, 3) | 1 if dtype != "bool" else integers(n, 3) > 8
        return {"x": integers(12, 3, dtype=dtype), "i": rows, "u": updates.astype(dtype)}

    body = f'y = ScatterND <reduction = "{reduction}"> (x, i, u)'
    session = session_of(model_of(body, feeds_of(3), axes={"i": ["n", 1], "u": ["n", 3]}), family)
    for feeds in map(feeds_of, (1, 17, 65, 300, 4352, 20_000)):
        wanted = feeds["x"].copy()
        fold.at(wanted, feeds["i"][:, 0], feeds["u"])
        np.testing.assert_array_equal(session.run(None, feeds)[0], wanted, strict=True)
    assert session.stats.plans_built == 1


@pytest.mark.parametrize(("dtype", "largest"), [("float32", 0), ("int64", 1)])
def test_a_sort_is_stable(dtype, largest):
    body = f"n = Shape <start = 1> (x) v, y = TopK <largest = {largest}> (x, n)"
    sweep = [integers(3, n, dtype=dtype) for n in LENGTHS[:-2]]
    session = session_of(model_of(body, {"x": sweep[0]}, axes={"x": [3, "n"]}))
    for x in sweep:
        wanted = np.argsort(-x if largest else x, kind="stable")
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], wanted)
    assert session.stats.plans_built <= 2  # TopK looks for blocks in a row of over 256


def test_gradients_of_long_scans():
    x, weights = 1 + noise(2, 700) / 100, noise(2, 700, seed=1)
    shares = weights * x.cumprod(1, np.float64)
    wanted = {
        xp.cumsum: weights[:, ::-1].cumsum(1)[:, ::-1],
        xp.cumprod: shares[:, ::-1].cumsum(1)[:, ::-1] / x,
    }
    for function, slopes in wanted.items():
        gradient = pyweb.grad(lambda x, function=function: (function(x, axis=1) * weights).sum())
        assert_close([np.asarray(gradient(xp.asarray(x)))], [slopes.astype(np.float32)])
