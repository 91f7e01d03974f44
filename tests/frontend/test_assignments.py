"""PyTorch's `y[mask] = f(x[mask])` reads no count back, and its `y[slice] = x` needs no sort."""

import io
import random
import warnings

import numpy as np
import pytest
import torch

import pyweb
from tests.frontend.test_control_flow import beside_ort
from tests.graphs import assert_close, ints, kernels_of, model_of, noise, ort, session_of


def exported(function, *, dynamo=False, dtype=np.float32):
    """Returns a function of `x` [batch, length, 4] as PyTorch exports it."""

    class Net(torch.nn.Module):
        def forward(self, x):
            return function(x)

    example, file = (torch.from_numpy(noise(2, 9, 4).astype(dtype)),), io.BytesIO()
    options = {"input_names": ["x"], "dynamo": dynamo, "verbose": False}
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            axes = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)]
            program = torch.onnx.export(Net().eval(), example, dynamic_shapes=axes, **options)
            return program.model_proto.SerializeToString()
        torch.onnx.export(Net(), example, file, dynamic_axes={"x": [0, 1]}, **options)
    return file.getvalue()


def exported_beside_ort(function, sweep, **options):
    return beside_ort(exported(function, **options), [{"x": x} for x in sweep])


def on_selected_rows(*steps):
    """Returns a function that applies steps to the selected rows [count, 4]."""

    def function(x):
        mask, y = x[..., 0] > 0, x.clone()
        rows = x[mask]
        for step in steps:
            rows = step(rows)
        y[mask] = rows
        return y

    return function


def with_a_column_set(rows):
    rows = rows.clone()
    rows[..., -1] = rows[..., 0] * 2
    return rows


ROWWISE = {
    "a root that is NaN in the other rows": lambda r: r * r[:, :1].sqrt(),
    "a softmax": lambda r: r.softmax(1),
    "a running sum": lambda r: r.cumsum(1),
    "a pad and a slice": lambda r: torch.nn.functional.pad(r, (1, 2))[:, 2:6],
    "a transpose": lambda r: (r.T - r.T.amax(0)).T,
    "a reshape": lambda r: r.reshape(-1, 2, 2).flip(1).reshape(-1, 4),
    "a gather by data": lambda r: r.gather(1, (r > 0).long() * 2),
    "a column that is set": with_a_column_set,
    "a constant": lambda r: torch.ones_like(r) + r[:, 1:2],
}
ACROSS_ROWS = {
    "a sum of all rows": lambda r: r - r.sum(0),
    "a softmax of columns": lambda r: r.softmax(0),
    "a running sum of rows": lambda r: r.cumsum(0),
    "reversed rows": lambda r: r.flip(0),
    "rolled rows": lambda r: r.roll(1, 0),
    "the count": lambda r: r * r.shape[0],
    "each row's number": lambda r: r + torch.arange(r.shape[0])[:, None],
    "the first row": lambda r: r + r[:1],
    "rows by data": lambda r: r.gather(0, (r > 9).long()),
    "the first rows of a table": lambda r: torch.arange(1200.0).reshape(300, 4)[: r.shape[0]],
    "columns as rows": lambda r: r.T.reshape(-1, 4),
}
SWEEP = [noise(2, 9, 4), abs(noise(3, 70, 4)), noise(1, 300, 4), abs(noise(1, 1, 4))]


@pytest.mark.parametrize("name", ROWWISE)
def test_rows_are_not_counted(name):
    sweep = SWEEP if name == "a reshape" else [*SWEEP, -abs(noise(2, 5, 4))]
    stats = exported_beside_ort(on_selected_rows(ROWWISE[name]), sweep).stats
    assert (stats.readbacks, stats.plans_built) == (len(sweep), 1)


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_rows_that_depend_on_each_other_are_counted(name):
    stats = exported_beside_ort(on_selected_rows(ACROSS_ROWS[name]), SWEEP[:2]).stats
    assert stats.readbacks == 6  # in each run, both masks' counts and the result


@pytest.mark.parametrize("seed", range(6))
def test_random_steps(seed):
    steps = [*ROWWISE.values()][1:] * 4 + [*ACROSS_ROWS.values()]
    exported_beside_ort(on_selected_rows(*random.Random(seed).sample(steps, 4)), SWEEP[:2])


def test_the_default_exporter():
    function = on_selected_rows(ROWWISE["a softmax"], with_a_column_set)
    assert exported_beside_ort(function, SWEEP, dynamo=True).stats.readbacks == len(SWEEP)


def test_a_mask_that_is_expanded_along_its_first_axis():
    body = """m = Greater(x, zero) f = NonZero(m) i = Transpose(f) r = GatherND(d, i)
        u = Unsqueeze(m, first) s = Shape(d) e = Expand(u, s) g = NonZero(e) j = Transpose(g)
        v = Reshape(r, flat) y = ScatterND(d, j, v)"""
    feeds = {"x": np.float32([1, -1, 1]), "d": noise(3, 3)}
    beside_ort(
        model_of(body, feeds, {"zero": np.float32(0), "first": ints(0), "flat": ints(-1)}), [feeds]
    )


def test_two_masks_and_two_results():
    def function(x):
        inside, y, z = x.abs() < 1, torch.zeros_like(x), x * 2
        y[~inside] = x[~inside]
        logarithms = (1 - x[inside] ** 2).log()
        y[inside], z[inside] = logarithms, logarithms + z[inside]
        return y + z

    assert exported_beside_ort(function, SWEEP).stats.readbacks == len(SWEEP)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda r: r.gather(1, r[:, :1].long().expand(-1, 4)), "GatherElements .* outside"),
        (lambda r: (12 // (r[:, :1].long() ** 2 - 25)).float() + r, "Div .* divided by zero"),
    ],
)
def test_only_a_selected_row_can_fail(step, message):
    x = np.float32([[[1, 2, 3, 4], [-5, 0, 0, 0], [2, 7, 8, 9]]])
    session = exported_beside_ort(on_selected_rows(step), [x])
    assert session.stats.readbacks == 1
    with pytest.raises(pyweb.InputError, match=message):
        session.run(None, {"x": abs(x)})


def test_float16_is_not_rounded_on_the_way():
    def function(x):
        thirds = x / 3
        return on_selected_rows()(thirds) == thirds

    session = session_of(exported(function, dtype=np.float16))
    assert session.run(None, {"x": SWEEP[0].astype(np.float16)})[0].all()


def test_a_gradient_has_no_nan_from_rows_that_are_not_selected():
    body = """m = Greater(x, zero) f = NonZero(m) i = Transpose(f) r = GatherND(x, i)
        l = Log(r) u = Mul(l, w) s = ScatterND(x, i, u) t = ReduceSum <keepdims = 0> (s)
        y = ai.onnx.preview.training.Gradient <xs = ["w"], zs = ["x"], y = "t"> (w, x)"""
    feeds = {"x": noise(9), "w": np.float32([2])}
    model = model_of(body, feeds, {"zero": np.float32(0)})
    wanted = np.log(feeds["x"][feeds["x"] > 0]).sum(keepdims=True)
    assert_close(session_of(model).run(None, feeds), [wanted])


@pytest.mark.parametrize(
    "key",
    [np.s_[..., 0], np.s_[:, -1], np.s_[:, 1:, ::2], np.s_[0, ::3], np.s_[:, :-1, 1:3]],
    ids=str,
)
def test_a_slice_is_assigned_without_a_sort(key):
    def function(x):
        y = x.clone()
        y[key] = x[key] * 3
        return y

    session = exported_beside_ort(function, SWEEP[:3])
    assert "sort/merge" not in kernels_of(session, {"x": SWEEP[1]})


GRID = """n = Size(u) r = Range(zero, n, one) s = Mul(r, step) t = Add(s, start)
    i = Unsqueeze(t, ones) y = ScatterND(x, i, u)"""


@pytest.mark.parametrize(("start", "step"), [(2, 1), (8, -2), (-3, 1), (-2, 1), (4, 0), (7, 1)])
def test_any_evenly_spaced_indices(start, step):
    numbers = {"zero": 0, "one": 1, "ones": [1], "start": start, "step": step}
    feeds = {"x": noise(9), "u": noise(3, seed=1)}
    constants = {name: np.array(x, np.int64) for name, x in numbers.items()}
    model = model_of(GRID, feeds, constants, axes={"x": ["n"], "u": ["m"]})
    if start == 7:
        with pytest.raises(pyweb.InputError, match="outside"):
            session_of(model).run(None, feeds)
    else:
        assert_close(session_of(model).run(None, feeds), ort(model, feeds))
