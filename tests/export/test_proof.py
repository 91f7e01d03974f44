"""An export has a plan for every size that it admits, and needs few."""

import itertools
import json
import random

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

import pyweb
from pyweb.export.regions import Region
from pyweb.export.solver import Point, find_point
from pyweb.export.unknowns import Condition, Unknowns
from tests.compiler.test_differential import WANTED, assert_right
from tests.export.exporting import export
from tests.frontend.test_control_flow import BRANCH, beside_ort
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.random_graphs import RandomGraph


def random_size(pick, unknowns, sizes, depth):
    if not depth:
        return pick([*sizes, *sizes, 1, 2, 3, 7])
    a, b = (random_size(pick, unknowns, sizes, pick(range(depth))) for _ in range(2))
    kind, number = pick(["+", "-", "-", "*", "%", "//", "min", "max", "div"]), pick([2, 3, 4, 6])
    if kind in ("min", "max", "div"):
        return unknowns.apply(kind, a, unknowns.apply("max", b, 1) if kind == "div" else b)
    quotient = unknowns.apply("div", a, number)
    return {"+": a + b, "-": a - b, "*": a * b, "//": quotient, "%": a - quotient * number}[kind]


def test_the_solver_agrees_with_trying_every_point():
    empty = 0
    for seed in range(150):
        pick, unknowns = random.Random(seed).choice, Unknowns()
        sizes = [unknowns.new(-2, 5), unknowns.new(1, 8), unknowns.new(0, 4)]
        relations = ["zero", "nonzero", "nonnegative", "nonnegative"]
        conditions = [
            Condition(random_size(pick, unknowns, sizes, 3) - pick(range(4)), pick(relations))
            for _ in range(4)
        ]
        whole = Region(unknowns)
        points = itertools.product(range(-2, 6), range(1, 9), range(5))
        points = [Point(whole, dict(enumerate(x))) for x in points]
        parts = conditions[:2], conditions[2:]
        hull = whole.where(*parts[0]).hull(whole.where(*parts[1]))
        for part in parts:
            inside = [x for x in points if all(map(x.satisfies, part))]
            for x in inside[:1] + inside[-1:]:
                assert find_point(hull.where(*(Condition(y - x(y), "zero") for y in sizes))), seed
        if found := find_point(whole.where(*conditions)):
            assert all(map(found.satisfies, conditions)), seed
        else:
            assert not any(all(map(x.satisfies, conditions)) for x in points), seed
            empty += 1
    assert 25 < empty < 125


@pytest.mark.parametrize("seed", range(WANTED or 8))
def test_a_random_graph_at_every_size(seed, tmp_path):
    sizes = [(3, 2), *itertools.product(range(1, 5), range(1, 4))]
    graph = RandomGraph(seed, steps=5, dtype="float32", sizes=sizes, width=4, dynamic=True)
    names = {x.name for x in graph.model.graph.input}
    runs = [{name: feeds[name] for name in names} for feeds in graph.feeds]
    fed = {name: [x[name].item() for x in runs] for name in names & {"k"}}
    ranges = {"n": (1, 4), "m": (1, 3)} | {name: (min(x), max(x)) for name, x in fed.items()}
    with session_of(export(graph.model, tmp_path, runs[0], **ranges)) as session:
        for feeds, values in zip(runs, graph.values, strict=True):
            assert_right(graph, session.run(None, feeds), values)


def exported(tmp_path, model, sample, **ranges):
    path = export(model, tmp_path, sample, **ranges)
    session = session_of(path)
    return session, json.loads(path.read_text())["ranges"], len(session._engine.plans._plans)


def test_any_axis_of_a_sum_may_be_one(tmp_path):
    sample = {f"x{i}": noise(3, 7) for i in range(4)}
    model = model_of("y = Sum(x0, x1, x2, x3)", sample, axes=dict.fromkeys(sample, (None, None)))
    session, _, plans = exported(tmp_path, model, sample)
    assert plans <= 15
    peer = pyweb.InferenceSession(model.SerializeToString(), device="cpu")
    for shapes in list(itertools.product([(3, 7), (1, 7), (3, 1), (1, 1)], repeat=4))[::3]:
        feeds = {f"x{i}": noise(*shape, seed=i) for i, shape in enumerate(shapes)}
        assert_close(session.run(None, feeds), [sum(feeds.values())])
    for each in (session, peer):
        with pytest.raises(pyweb.InputError):
            each.run(None, sample | {"x0": noise(1, 7), "x2": noise(2, 7)})


def test_a_branch_on_a_quotient(tmp_path):
    condition = "s = Size(x) q = Div(s, sixteen) c = Equal(q, wanted)"
    body = BRANCH.replace("s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero)", condition)
    constants = {"sixteen": np.int64(16), "wanted": np.int64(1111), "w": noise(4, 4)}
    model = model_of(body, {"x": noise(3, 4)}, constants, axes={"x": ["n", 4]})
    session, _, _ = exported(tmp_path, model, {"x": noise(3, 4)})
    for feeds in ({"x": noise(n, 4)} for n in range(4443, 4449)):
        assert_close(session.run(None, feeds), ort(model, feeds))


def test_a_scan_of_any_length_takes_few_plans(tmp_path):
    x = (np.arange(300_000) % 3).astype(np.int32)
    model = model_of("y = CumSum(x, axis)", {"x": x[:5]}, {"axis": np.array(0)}, axes={"x": ["n"]})
    session, _, plans = exported(tmp_path, model, {"x": x[:5]})
    assert plans <= 4
    assert_close(session.run(None, {"x": x}), [x.cumsum(dtype=np.int32)])


def test_an_error_states_the_multiple_that_a_size_must_be(tmp_path):
    sample = {"x": noise(1, 1, 5, 7)}
    body = "d = SpaceToDepth <blocksize = 4> (x) y = SpaceToDepth <blocksize = 8> (d)"
    model = model_of(body, {"x": noise(1, 1, 32, 32)}, axes={"x": [1, 1, "height", "width"]})
    session, ranges, _ = exported(tmp_path, model, sample)
    assert [(x["min"], x["max"], x["step"]) for x in ranges] == [(32, None, 32)] * 2
    feeds = {"x": noise(1, 1, 96, 64)}
    assert_close(session.run(None, feeds), ort(model, feeds))
    with pytest.raises(pyweb.InputError, match=r"is 48, .* width from 32 up, in multiples of 32"):
        session.run(None, {"x": noise(1, 1, 32, 48)})


def test_what_is_not_proved_narrows_the_range(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pyweb.export.exploring._NARROWER", (1024, 4))
    body = """none = SequenceEmpty() n = Size(x)
        all = Loop(n, , none) <body = b (int64 i, bool c, seq(float[?]) s) => (d, t) {
            d = Identity(c) t = SequenceInsert(s, x) }>
        more = SequenceInsert(all, x, zero) y = ConcatFromSequence <axis = 0> (more)"""
    model = model_of(body, {"x": noise(3)}, {"zero": np.array(0)}, axes={"x": ["n"]})
    onnx.save(model, tmp_path / "a.onnx")
    assert main(["export", str(tmp_path / "a.onnx"), "-o", str(tmp_path), "--no-check"]) == 0
    assert "narrowed to what could be proved" in (printed := capsys.readouterr().out)
    assert "It takes n from 1 to 4." in printed
    feeds = {"x": noise(4)}
    assert_close(session_of(tmp_path / "model.json").run(None, feeds), [np.tile(feeds["x"], 5)])


def test_a_size_that_is_computed_in_floats_ends_where_they_are_exact(tmp_path):
    body = "n = Size(x) f = Cast <to = 1> (n) r = Range(zero, f, one) y = Add(x, r)"
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    model = model_of(body, {"x": noise(3)}, constants, axes={"x": ["n"]})
    _, (within,), _ = exported(tmp_path, model, {"x": noise(3)})
    assert 2**24 - 1 <= within["max"] <= 2**24


@pytest.mark.parametrize(
    ("down", "message"),
    [
        ("MaxPool <kernel_shape = [4], strides = [4]>", "n from 4 up, in multiples of 4"),
        (
            "MaxPool <kernel_shape = [4], strides = [4], ceil_mode = 1>",
            "n beyond 4 only in multiples of 4",
        ),
    ],
)
def test_an_error_states_the_multiple_that_a_skip_connection_needs(tmp_path, down, message):
    sample = {"x": noise(1, 1, 8)}
    body = f"d = {down} (x) u = Tile(d, times) y = Add(u, x)"
    model = model_of(body, sample, {"times": np.int64([1, 1, 4])}, axes={"x": [1, 1, "n"]})
    session, _, _ = exported(tmp_path, model, sample)
    with pytest.raises(pyweb.InputError, match=message):
        session.run(None, {"x": noise(1, 1, 10)})


def test_an_error_states_the_runs_of_sizes_that_a_pyramid_takes(tmp_path):
    body = """a = Conv <strides = [8], pads = [1, 1]> (x, w)
        b = Conv <strides = [4], pads = [1, 1]> (a, w)
        u = Resize(b, , scales) y = Concat <axis = 1> (u, a)"""
    sample, constants = (
        {"x": noise(1, 1, 64)},
        {"w": noise(1, 1, 3), "scales": np.float32([1, 1, 4])},
    )
    model = model_of(body, sample, constants, axes={"x": [1, 1, "n"]})
    session, _, _ = exported(tmp_path, model, sample)
    for feeds in ({"x": noise(1, 1, n)} for n in (25, 32, 89)):
        assert_close(session.run(None, feeds), ort(model, feeds))
    with pytest.raises(pyweb.InputError, match="n only as 25 to 32, 57 to 64 and so on"):
        session.run(None, {"x": noise(1, 1, 88)})


def test_a_global_pool_takes_images_of_any_size(tmp_path):
    sample = {"x": noise(1, 1, 9, 9)}
    body, axes = "c = Conv(x, w) y = GlobalAveragePool(c)", {"x": ["batch", 1, "height", "width"]}
    model = model_of(body, sample, {"w": noise(2, 1, 3, 3)}, axes=axes)
    session, ranges, _ = exported(tmp_path, model, sample)
    assert [(x["min"], x["max"]) for x in ranges] == [(1, None), (3, None), (3, None)]
    for feeds in ({"x": 1 + noise(*x)} for x in [(2, 1, 3, 5), (1, 1, 258, 258), (1, 1, 300, 700)]):
        assert_close(session.run(None, feeds), ort(model, feeds), 1e-4)


LONGEST = """m = ReduceMax <keepdims = 0> (lengths) r = Range(zero, m, one)
    l = Unsqueeze(lengths, ones) y = Less(r, l)"""


def test_a_mask_as_long_as_the_longest_of_fed_lengths(tmp_path):
    sweep = [{"lengths": ints(*x)} for x in ([5], [9], [3, 70, 8], [4, 2, 1], [7] * 100)]
    constants = {"zero": np.int64(0), "one": np.int64(1), "ones": ints(1)}
    model = model_of(LONGEST, sweep[0], constants, axes={"lengths": ["batch"]})
    session, _, _ = exported(tmp_path, model, sweep[0])
    for feeds in sweep:
        assert_close(session.run(None, feeds), ort(model, feeds))
    stats = beside_ort(model, sweep[:4]).stats
    assert (stats.plans_built, stats.readbacks) == (2, 4), "a session has a plan for each batch"


@pytest.mark.parametrize("axes", [{"x": ["n"]}, None])
def test_a_branch_on_a_few_integers_does_not_fix_them(tmp_path, axes):
    body = """f = Gather(x, zero) c = Less(f, zero)
        y = If(c) <then_branch = a () => (t) { t = Neg(x) },
            else_branch = b () => (e) { e = Add(x, x) }>"""
    model = model_of(body, {"x": ints(1, 2, 3)}, {"zero": np.int64(0)}, axes=axes)
    session, _, _ = exported(tmp_path, model, {"x": ints(1, 2, 3)})
    for x in [ints(-4, 0, 7), ints(0, 0, 0), *[ints(-1)] * bool(axes)]:
        assert_close(session.run(None, {"x": x}), ort(model, {"x": x}))


def test_a_loop_that_keeps_the_last_rows(tmp_path):
    body = """y = Loop(k, , x) <body = b (int64 i, bool c, float[?] s) => (d, t) {
        d = Identity(c) t = Slice(s, start, end) }>"""
    sample = {"x": noise(3), "k": np.array(2)}
    model = model_of(body, sample, {"start": ints(-2), "end": ints(99)}, axes={"x": ["n"]})
    session, _, _ = exported(tmp_path, model, sample, k=(0, 4))
    for feeds in ({"x": noise(n), "k": np.array(3)} for n in (1, 3, 100, 101, 500)):
        assert_close(session.run(None, feeds), ort(model, feeds))


def test_the_solver_knows_that_a_multiple_of_32_is_one_of_8():
    unknowns = Unknowns()
    size = 3 * unknowns.new(1) * unknowns.new(1, 512)
    remainders = [size - n * unknowns.apply("div", size + n - 1, n) for n in (32, 8)]
    conditions = map(Condition, remainders, ("zero", "nonzero"))
    assert find_point(Region(unknowns).where(*conditions)) is None
