"""Stencils and reductions over pairs, which software adapters compute in blocks."""

import numpy as np
import pytest

import pyweb
import pyweb.numpy as xp
from pyweb.api.inspection import Inspector
from tests.graphs import check, model_of, noise, session_of


def stencil(xp, x):
    inner = (slice(1, -1), slice(None, -2), slice(2, None))
    return sum((1 + i) * x[a, b] - j for i, a in enumerate(inner) for j, b in enumerate(inner))


PROGRAMS = {
    "distances": (lambda xp, a, b: ((a[:, None] - b) ** 2).sum(-1) ** 0.5, ["mk", "nk"]),
    "batched maxima": (lambda xp, a, b: (a[:, :, None] + b[:, None]).max(-1), ["kmk", "knk"]),
    "forces": (lambda xp, x, w: ((x - x[:, None]) * w[..., None]).sum(1), ["mk", "mm"]),
    "weighted": (lambda xp, a, b, w: w / (1 + abs(a[:, None] - b).sum(-1)), ["mk", "nk", "n"]),
    "counts": (lambda xp, a, b: (a[:, None] < b).sum(-1, dtype="int32"), ["mk", "nk"]),
    "stencil over channels": (stencil, ["mnk"]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_ragged_sizes(name):
    function, axes = PROGRAMS[name]
    jitted = pyweb.jit(lambda *arrays: function(xp, *arrays))
    for sizes in ({"m": 21, "n": 43, "k": 3}, {"m": 16, "n": 4, "k": 11}, {"m": 3, "n": 9, "k": 1}):
        arrays = [noise(*map(sizes.get, each), seed=i) for i, each in enumerate(axes)]
        arrays[0].flat[1] = np.nan
        np.testing.assert_allclose(jitted(*arrays), function(np, *arrays), atol=1e-4, strict=True)
        if sizes["m"] == 21 and xp.zeros(1).device.is_software:
            assert [x.name for x in jitted.explain(*arrays).kernels] == ["blocks/registers"]


def test_a_model_of_fixed_sizes():
    feeds = {"a": noise(70, 1, 65), "b": noise(61, 65, seed=1)}
    session = check(
        "d = Sub(a, b) y = ReduceL1 <keepdims = 0> (d, last)",
        feeds,
        {"last": np.array([2])},
        variants="software",
    )
    assert [x.name for x in Inspector(session).explain(feeds).kernels] == ["blocks/registers"]


def test_hardware_gives_each_of_many_short_rows_one_invocation():
    feeds, last = {"x": noise(20000, 3)}, {"last": np.array([1])}
    session = session_of(
        model_of("y = ReduceSum(x, last)", feeds, last, axes={"x": ["n", "k"]}), "hardware"
    )
    np.testing.assert_allclose(session.run(None, feeds)[0][:, 0], feeds["x"].sum(1), atol=1e-5)
    assert [x.name for x in Inspector(session).explain(feeds).kernels] == ["reduce/serial"]
