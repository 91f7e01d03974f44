"""Which plan serves an input: never a matter of history, and right beyond its tiling guards."""

import numpy as np
import pytest

import pyweb
from tests.compiler.test_dynamic_shapes import LAYER
from tests.frontend.test_control_flow import BRANCH, COUNTED, SCALARS
from tests.graphs import FAMILIES, assert_close, ints, model_of, noise, ort, session_of
from tests.plan.storing import as_text, plans_for, run_with_plans_for

GROWING = """y = Loop(n, , x) <body = b (int64 i, bool c, float[?] h) => (bool d, float[?] o) {
    d = Identity(c) o = Concat <axis = 0> (h, x) }>"""
SWEEPS = {
    "axes": (
        LAYER,
        {"w": noise(32, 32), "heads": ints(4, 8), "scale": noise(32)},
        {"x": ["batch", "length", 32]},
        [{"x": noise(*shape, 32)} for shape in [(1, 3), (9, 2), (2, 90), (1, 1)]],
    ),
    "a fed shape": (
        "r = Reshape(x, shape) y = Softmax(r)",
        {},
        {},
        [{"x": noise(12), "shape": ints(*shape)} for shape in [(3, 4), (2, 6), (-1, 2)]],
    ),
    "a count from data": (
        "m = Greater(x, zero) i = NonZero(m) t = Transpose(i) g = GatherND(x, t) y = Softmax(g)",
        SCALARS,
        {},
        [{"x": noise(9, 20, seed=seed)} for seed in range(3)],
    ),
    "a branch": (
        BRANCH,
        SCALARS | {"w": noise(4, 4)},
        {"x": ["n", 4]},
        [{"x": noise(n, 4) + shift} for n in (30, 50) for shift in (-1, 1)],
    ),
    "a loop": (
        COUNTED,
        {"w": noise(4, 4)},
        {"x": ["rows", 4]},
        [{"x": noise(rows, 4), "n": np.array(n)} for rows, n in [(30, 1), (20, 4), (30, 3)]],
    ),
    "a growing state": (GROWING, {}, {}, [{"x": noise(3), "n": np.array(n)} for n in (1, 5, 3)]),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_plans_do_not_depend_on_earlier_runs(name):
    body, constants, axes, sweep = SWEEPS[name]
    model = model_of(body, sweep[0], constants, axes=axes)
    fresh = [as_text(plans_for(session_of(model), feeds)) for feeds in sweep]
    for order in (sweep, sweep[::-1]):
        session = session_of(model)
        for feeds in order:
            session.run(None, feeds)
        assert [as_text(plans_for(session, feeds)) for feeds in sweep] == fresh


TILED = {
    "rows of a product": ("y = MatMul(x, w)", {"w": noise(1024, 64) / 32}, 1024, [1, 30, 2100]),
    "a norm and a gate": (
        """n = SimplifiedLayerNormalization(x, gain) g = MatMul(n, w) u = MatMul(n, v)
           s = Sigmoid(g) m = Mul(g, s) y = Mul(m, u)""",
        {"gain": noise(64), "w": noise(64, 32), "v": noise(64, 32, seed=1)},
        64,
        [1, 40],
    ),
    "queries": (
        "p = MatMul(x, kt) w = Softmax(p) y = MatMul(w, v)",
        {"kt": noise(8, 20), "v": noise(20, 8)},
        8,
        [1, 70],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", TILED)
def test_a_plan_is_right_beyond_the_guards_that_chose_its_tiling(name, family, tmp_path):
    body, constants, width, counts = TILED[name]
    runs = [{"x": noise(rows, width)} for rows in counts]
    model = model_of(body, runs[0], constants, axes={"x": ["n", width]})
    session = session_of(model, family)
    for planned in runs:
        for feeds in runs:
            assert_close(run_with_plans_for(session, planned, feeds), ort(model, feeds))
    assert session.stats.plans_built > 1, "a session plans again, for the faster tiling"


def test_a_plan_is_refused_beyond_a_guard_that_correctness_needs(tmp_path):
    short, long = ({"x": noise(2, length)} for length in (10, 20000))
    session = session_of(model_of("y = Softmax(x)", short, axes={"x": [2, "n"]}), "software")
    with pytest.raises(pyweb.InputError, match="none of the stored plans"):
        run_with_plans_for(session, short, long)
