"""One plan serves every size that its guards admit, and never one that they do not."""

import random

import numpy as np
import pytest

import pyweb
from pyweb.compiler.size_writer import SizeWriter
from pyweb.executor import plan_cache, programs
from pyweb.ir import dims
from tests.graphs import FAMILIES, assert_close, ints, model_of, noise, reference, session_of

LAYER = """
    s = Shape <end = 2> (x) split = Concat <axis = 0> (s, heads) p = MatMul(x, w)
    h = Reshape(p, split) q = Transpose <perm = [0, 2, 1, 3]> (h)
    kt = Transpose <perm = [0, 2, 3, 1]> (h) scores = MatMul(q, kt) weights = Softmax(scores)
    o = MatMul(weights, q) t = Transpose <perm = [0, 2, 1, 3]> (o) whole = Shape(x)
    j = Reshape(t, whole) r = Add(j, x) y = LayerNormalization(r, scale)
"""


def run_beside_the_reference(session, model, feeds):
    assert_close(session.run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sweep_of_sizes_builds_few_plans_and_then_nothing(family):
    constants = {"w": noise(32, 32) / 8, "heads": ints(4, 8), "scale": noise(32)}
    model = model_of(LAYER, {"x": noise(1, 1, 32)}, constants, axes={"x": ["batch", "length", 32]})
    session = session_of(model, family)
    sweep = [{"x": noise(batch, length, 32)} for batch in (1, 3) for length in range(1, 41)]
    for feeds in sweep:
        run_beside_the_reference(session, model, feeds)
    first = session.stats
    assert first.plans_built <= 2
    assert first.programs_compiled <= 4
    for feeds in sweep:
        session.run(None, feeds)
    for counter in ("plans_built", "programs_compiled", "bind_groups_created", "gpu_bytes"):
        assert getattr(session.stats, counter) == getattr(first, counter)
    assert session.stats.readbacks == 2 * len(sweep)


def test_axes_that_share_a_name_may_differ():
    feeds = {"a": noise(3), "b": noise(3, seed=1)}
    model = model_of("y = Add(a, b)", feeds, axes={"a": ["n"], "b": ["n"]})
    session = session_of(model)
    for a, b in [(3, 3), (1, 5), (5, 1), (1, 1), (0, 1), (7, 7)]:
        run_beside_the_reference(session, model, {"a": noise(a), "b": noise(b, seed=1)})


def test_a_feed_that_decides_a_shape_is_not_baked_in():
    feeds = {"x": noise(12), "shape": ints(3, 4)}
    model = model_of("r = Reshape(x, shape) y = Softmax(r)", feeds)
    session = session_of(model)
    for shape in [(3, 4), (2, 6), (3, 4)]:
        feeds["shape"][:] = shape
        run_beside_the_reference(session, model, feeds)
    assert session.stats.plans_built == 1


def test_sizes_reach_the_gpu_and_the_outputs_as_numbers():
    body = "s = Shape(x) n = Size(x) f = Cast <to = 1> (n) y = Div(x, f) r = Range(zero, n, one)"
    constants = {"zero": np.int64(0), "one": np.int64(1)}
    model = model_of(body, {"x": noise(2, 3)}, constants, ["s", "y", "r"], {"x": ["a", "b"]})
    session = session_of(model)
    for shape in [(2, 3), (9, 11)]:
        run_beside_the_reference(session, model, {"x": noise(*shape)})
    assert session.stats.plans_built == 1


def test_both_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 2)
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    feeds = {"x": noise(2, 3, 4, 5), "axis": ints(0)}
    model = model_of("r = ReduceSum(x, axis) y = Add(r, x)", feeds)
    session = session_of(model, device=pyweb.Device())
    held = set()
    for axis in [0, 1, 2, 3] * 2:
        run_beside_the_reference(session, model, feeds | {"axis": ints(axis)})
        held.add(session.stats.gpu_bytes)
    assert (session.stats.plans_built, session.stats.programs_compiled) == (8, 16)
    assert max(held) < 2 * min(held)


def _expression(random, a, b, depth):
    if not depth:
        return random.choice([a, b, random.randint(-3, 9)])
    x, y = (_expression(random, a, b, depth - 1) for _ in range(2))
    k = random.randint(1, 5)
    return random.choice(
        [
            lambda: x + y,
            lambda: x - y,
            lambda: x * y,
            lambda: x // k,
            lambda: x % k,
            lambda: x // y if y != 0 else x,
            lambda: dims.minimum(x, y),
            lambda: x if x < y else k,
        ]
    )()


def test_a_size_program_agrees_with_integers_wherever_its_guards_hold():
    admitted = 0
    for seed in range(300):
        scope, writer = dims.Scope(), SizeWriter()
        with dims.recording() as guards:
            size = _expression(random.Random(seed), scope.symbol(0, 5), scope.symbol(1, 3), 3)
        register = writer.register(size)
        program = writer.finish([], guards.values())
        for axes in [(5, 3), (1, 1), (2, 9), (12, 4), (7, 7), (0, 2)]:
            if (values := program.run(axes)) is not None:
                assert values[register] == _expression(random.Random(seed), *axes, 3)
                admitted += 1
    assert admitted > 900


@pytest.mark.parametrize(("family", "count"), [("software", 1), ("hardware", 3)])
def test_layers_of_other_widths_share_a_program_on_software_adapters(family, count):
    feeds = {"x": noise(40, 64)}
    weights = {"u": noise(64, 96) / 8, "v": noise(96, 128) / 8, "w": noise(128, 64) / 8}
    model = model_of("a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", feeds, weights)
    session = session_of(model, family, pyweb.Device())
    run_beside_the_reference(session, model, feeds)
    assert session.stats.programs_compiled == count


def test_the_example_of_the_architecture_page():
    body = "p = MatMul(x, w) s = Add(p, b) y = Relu(s)"
    constants = {"w": noise(64, 32), "b": noise(32)}
    model = model_of(body, {"x": noise(1, 64)}, constants, axes={"x": ["n", 64]})
    session, lengths = session_of(model, "hardware"), (100, 1, 4, 5, 33, 100_000)
    for n in lengths:
        run_beside_the_reference(session, model, {"x": noise(n, 64)})
    stats = session.stats
    assert (stats.plans_built, stats.programs_compiled, stats.dispatches) == (2, 2, len(lengths))
