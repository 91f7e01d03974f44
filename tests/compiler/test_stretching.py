"""Whether a dynamic axis is 1, and whether a pad is empty, need no plans of their own."""

import itertools
import random

import numpy as np
import pytest

import pyweb
from tests.export.exporting import export
from tests.frontend.test_control_flow import beside_ort
from tests.graphs import assert_close, ints, kernels_of, model_of, noise, ort, session_of


def all_broadcasts(names, shape):
    shapes = list(itertools.product(*((n, 1) for n in shape)))
    for chosen in itertools.product(shapes, repeat=len(names)):
        yield {
            name: noise(*x, seed=i) for i, (name, x) in enumerate(zip(names, chosen, strict=True))
        }


def open_model(body, feeds, constants=None):
    return model_of(body, feeds, constants, axes={k: [None] * x.ndim for k, x in feeds.items()})


def test_a_session_serves_every_broadcast_of_a_sum_with_few_plans():
    sweep = list(all_broadcasts("abcd", (3, 7)))
    session = beside_ort(open_model("y = Sum(a, b, c, d)", sweep[0]), sweep)
    assert session.stats.plans_built <= 4
    assert kernels_of(session, sweep[1]) == ["pointwise/flat"]
    with pytest.raises(pyweb.InputError, match="do not broadcast"):
        session.run(None, sweep[-1] | {"a": noise(2, 7), "d": noise(3, 7)})


def test_a_large_broadcast_gets_a_plan_of_its_own():
    sweep = [{"a": noise(n, 1), "b": noise(n, 400)} for n in (3, 400)]
    assert beside_ort(open_model("y = Mul(a, b)", sweep[0]), sweep).stats.plans_built == 2


STEPS = [
    "$ = Add({0}, {1})",
    "$ = Max({0}, {1}, {2})",
    "$c = Less({0}, {1}) $ = Where($c, {1}, {2})",
    "$s = Shape({1}) $ = Expand({0}, $s)",
    "$t = Tanh({0}) $ = Mul($t, {1})",
    "$m = Softmax <axis = 1> ({0}) $ = Sub($m, {1})",
    "$r = ReduceMax({0}, ones) $ = Add($r, {1})",
    "$f = Slice({0}, last, before, ones, last) $ = Sub($f, {1})",
    "$ = Mul({0}, row)",
    "$a = Unsqueeze({0}, tail) $b = Unsqueeze({1}, tail) $p = MatMul($a, $b) $ = Squeeze($p, tail)",
]
CONSTANTS = {"ones": ints(1), "last": ints(-1), "before": ints(-99), "tail": ints(2, 3)}


@pytest.mark.parametrize("seed", range(8))
def test_random_steps_at_every_broadcast(seed, tmp_path):
    generator, names, lines = random.Random(seed), ["a", "b", "c"], []
    for name in ("p", "q", "r", "y"):
        operands = [names[-1], *generator.sample(names[:-1], 2)]
        lines.append(generator.choice(STEPS).format(*operands).replace("$", name))
        names.append(name)
    sweep = list(all_broadcasts("abc", (3, 4)))
    model = open_model(" ".join(lines), sweep[0], CONSTANTS | {"row": noise(4)})
    sessions = session_of(model), session_of(export(model, tmp_path, sweep[0]))
    generator.shuffle(sweep)
    for feeds in sweep:
        wanted = ort(model, feeds)
        for session in sessions:
            assert_close(session.run(None, feeds), wanted)
    assert sessions[0].stats.plans_built <= 10


def test_a_pad_that_may_be_empty_has_one_plan_in_an_export(tmp_path):
    body = """n = Shape(x) r = Mod(n, four) s = Sub(four, r) a = Mod(s, four)
        p = Concat <axis = 0> (r, a) y = Pad(x, p, fill)"""
    sweep = [{"x": noise(n), "fill": np.array(n, np.float32)} for n in (5, 8, 1, 4, 70)]
    model = model_of(body, sweep[0], {"four": ints(4)}, axes={"x": ["n"]})
    session = session_of(export(model, tmp_path, sweep[0]))
    for feeds in sweep:
        assert_close(session.run(None, feeds), ort(model, feeds))
    first = next(iter(session._engine.executor.plans))
    assert all(first.sizes.run([n]) for n in range(1, 10))
