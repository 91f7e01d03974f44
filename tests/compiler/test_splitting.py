"""Tensors that are larger than one binding.

PYWEB_GRAPHS=2000 asks for a longer search of random graphs.
"""

import os
import random

import numpy as np
import pytest

import pyweb
from tests.compiler.splitting_cases import (
    CASES,
    LIMIT,
    grouped_query_attention,
    style_transfer,
    super_resolution,
)
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.random_graphs import TYPES, RandomGraph


@pytest.fixture(scope="module")
def narrow():
    """A function that opens a session on a device that is taken to bind only so many bytes."""
    device = pyweb.Device()

    def session(model, limit=LIMIT):
        device._gpu.max_binding = limit
        return pyweb.InferenceSession(model, device=device)

    return session


@pytest.mark.parametrize("name", CASES)
def test_what_is_larger_than_a_binding_is_split(narrow, name):
    body, feeds, constants = CASES[name]
    model = model_of(body, feeds, constants)
    with narrow(model) as session:
        assert_close(session.run(None, feeds), ort(model, feeds))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYWEB_GRAPHS", 10))))
def test_random_graphs_are_split(narrow, seed):
    pick = random.Random(seed).choice
    sizes = [(pick([7, 9, 17]), pick([8, 17, 33]))]
    dtype = pick(["float32"] * 5 + TYPES)
    graph = RandomGraph(seed, steps=4, dtype=dtype, sizes=sizes, width=4, dynamic=True)
    (feeds,), (values,) = graph.feeds, graph.values
    largest = max(values[name].nbytes for name in ("x", *graph.outputs))
    with narrow(graph.model, limit=max(largest // 512, 1) * 256) as session:
        for got, name in zip(session.run(None, feeds), graph.outputs, strict=True):
            tolerance = 1e-4 if name in graph.rounded else 0
            np.testing.assert_allclose(got, values[name], tolerance, tolerance, strict=True)


def test_one_session_serves_sizes_on_both_sides_of_the_binding(narrow):
    body = "r = Relu(x) y = MaxPool <kernel_shape = [2, 2]> (r)"
    model = model_of(body, {"x": noise(1, 2, 9, 9)}, axes={"x": [1, 2, "h", "w"]})
    with narrow(model) as session:
        for sizes in [(9, 9), (100, 120), (64, 128), (64, 129), (10, 7)]:
            feeds = {"x": noise(1, 2, *sizes)}
            assert_close(session.run(None, feeds), ort(model, feeds))


def test_a_large_value_passes_through_branches_and_loops(narrow):
    body = """
        r = Relu(x) total = ReduceSum <keepdims = 0> (r) c = Greater(total, zero)
        b = If(c) <then_branch = a () => (float[] o) { o = Neg(r) },
                   else_branch = b () => (float[] o) { o = Abs(r) }>
        y = Loop(iterations, , b) <body = step (int64 i, bool go, float[] v)
            => (bool on, float[] w) {
            on = Identity(go) w = Add(v, r)
        }>"""
    feeds = {"x": noise(150, 170), "iterations": np.array(9)}
    with narrow(model_of(body, feeds, {"zero": np.float32(0)})) as session:
        assert_close(session.run(None, feeds), [8 * np.maximum(feeds["x"], 0)])


def test_what_cannot_be_split_gets_both_sizes(narrow):
    feeds = {"x": noise(1, 1, 200, 250), "boxes": np.float32([[1, 2, 25, 9]])}
    model = model_of("y = RoiAlign(x, boxes, i)", feeds, {"i": ints(0)})
    with pytest.raises(pyweb.OutOfMemoryError, match=r"200,000 bytes.*65,536"):
        narrow(model).run(None, feeds)


def test_a_table_beyond_the_real_binding():
    table, feeds = (
        np.arange(36_000_000, dtype=np.int32).reshape(-1, 1000),
        {"i": ints(0, -1, 20000)},
    )
    session = session_of(model_of("y = Gather(w, i)", feeds, {"w": table}))
    assert_close(session.run(None, feeds), [table[feeds["i"]]])
    assert session.stats.host_nodes == ()
    with pytest.raises(pyweb.InputError, match="Gather node"):
        session.run(None, {"i": ints(0, 36000, 1)})


@pytest.mark.models
def test_style_transfer_at_4k():
    """The oracle is PyTorch in float64, since onnxruntime's norm drifts over 8 million pixels."""
    import torch
    from torch.nn import functional

    body, feeds, constants = style_transfer(2160, 3840)
    given = {name: torch.from_numpy(x).double() for name, x in (feeds | constants).items()}

    def conv(x, name, stride=1):
        return functional.conv2d(functional.pad(x, [1] * 4, "reflect"), given[name], stride=stride)

    def norm(x):
        return functional.instance_norm(x, weight=given["gain"], bias=given["shift"])

    half = conv(norm(conv(given["x"], "w0")).relu(), "w1", stride=2)
    doubled = functional.interpolate(half + norm(conv(half, "w2")), scale_factor=2)
    expected = conv(doubled, "w3").tanh().float().numpy()
    with session_of(model_of(body, feeds, constants)) as session:
        assert_close(session.run(None, feeds), [expected])


REAL_SIZES = {
    "super-resolution from 4K": lambda: super_resolution(2160, 3840),
    "8 heads of 512": lambda: (*grouped_query_attention(heads=8, width=512, tokens=2500), {}),
}


@pytest.mark.models
@pytest.mark.parametrize("name", REAL_SIZES)
def test_real_sizes(name):
    body, feeds, constants = REAL_SIZES[name]()
    model = model_of(body, feeds, constants)
    with session_of(model) as session:
        assert_close(session.run(None, feeds), ort(model, feeds))


LARGE_JOINS = {
    "a loop's output": """z, s = Loop(iterations, , x) <body = b (int64 i, bool c, T[] a)
        => (bool d, T[] o, T[] e) { d = Identity(c) o = Neg(a) e = Relu(a) }>""",
    "a joined sequence": """none = SequenceEmpty <dtype = CODE> ()
        q, z = Loop(iterations, , none, x) <body = b (int64 i, bool c, seq(T[]) r, T[] a)
            => (bool d, seq(T[]) t, T[] o) { d = Identity(c) o = Neg(a) t = SequenceInsert(r, o) }>
        s = ConcatFromSequence <axis = 1> (q)""",
}


@pytest.mark.parametrize(("kind", "code", "dtype"), [("float", 1, "f4"), ("int8", 3, "i1")])
@pytest.mark.parametrize("name", LARGE_JOINS)
def test_what_a_loop_collects_may_exceed_a_binding(narrow, name, kind, code, dtype):
    body = LARGE_JOINS[name].replace("T[", f"{kind}[").replace("CODE", str(code))
    x = noise(33, 35, dtype=dtype)
    feeds = {"x": x, "iterations": np.array(LIMIT * 3 // 2 // x.nbytes)}
    model = model_of(f"{body} y = Abs(s)", feeds, outputs=["y", "s"])
    with narrow(model) as session:
        assert_close(session.run(None, feeds), ort(model, feeds))
