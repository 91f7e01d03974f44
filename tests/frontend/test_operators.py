"""Kinds of input on which other WebGPU runtimes have gone wrong."""

import numpy as np
import pytest

import pyweb
from tests.graphs import check, ints, noise, ort


@pytest.mark.parametrize("pad", ["SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding_with_strides(pad):
    body = f'y = Conv <auto_pad = "{pad}", strides = [2, 2]> (x, w)'
    check(body, {"x": noise(1, 2, 8, 8)}, {"w": noise(3, 2, 3, 3)}, oracle=ort)


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1", (1, 1, 5, 5)),
        ("kernel_shape = [3]", (1, 4, 30)),
    ],
)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling(op, attributes, shape):
    check(f"y = {op} <{attributes}> (x)", {"x": noise(*shape)}, oracle=ort)


def test_a_window_beyond_the_padding_counts_only_what_it_covers():
    attributes = "kernel_shape = [5], dilations = [2], strides = [3], count_include_pad = 1"
    check(f"y = AveragePool <{attributes}, ceil_mode = 1> (x)", {"x": noise(1, 1, 32)}, oracle=ort)


def test_slice_backwards_to_the_lowest_index():
    constants = {"start": ints(-1), "end": ints(-(2**63)), "axis": ints(1), "step": ints(-1)}
    check("y = Slice(x, start, end, axis, step)", {"x": noise(3, 7)}, constants)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Pad(x, pads)", (0, 6)),
        ("y = ReduceSum(x, one)", (2, 0, 3)),
        ("y = ReduceMax(x, one)", (2, 0, 3)),
        ("y = ReduceSum(x)", ()),
        ("y = Slice(x, one, one)", (4, 2)),
        ("t = Transpose(x) y = MatMul(x, t)", (3, 0)),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_empty_and_scalar_tensors(body, shape, dynamic):
    axes = {"x": [None] * len(shape)} if dynamic else None
    check(body, {"x": noise(*shape)}, {"pads": ints(1, 0, 1, 2), "one": ints(1)}, axes=axes)


@pytest.mark.parametrize("dtype", [np.int8, bool, np.float16])
def test_concat_of_neighbours_in_one_word(dtype):
    feeds = {
        name: noise(3, width, dtype=dtype) for name, width in zip("abc", (1, 3, 5), strict=True)
    }
    check("y = Concat <axis = 1> (a, b, c)", feeds)


def test_more_tensors_than_bindings():
    feeds = {f"x{i}": noise(2, 3, seed=i) for i in range(32)}
    names = [f"y{i}" for i in range(32)]
    body = f"""y = Concat <axis = 1> ({", ".join(feeds)}) sum = Sum({", ".join(feeds)})
               {", ".join(names)} = Split <axis = 1, num_outputs = 32> (y)"""
    check(body, feeds, outputs=["y", "sum", *names])


def test_more_gather_indices_than_bindings():
    shape = (2, 3, 2, 2, 3, 2, 2)
    feeds = {"x": noise(*shape), "i": noise(*shape, dtype=np.int64) % 3}
    check("y = GatherElements <axis = 1> (x, i)", feeds, oracle=ort)


@pytest.mark.parametrize(
    ("body", "a", "b"),
    [("y = MatMul(a, b)", (1, 512, 384), (384, 384)), ("y = Gemm(a, b)", (3, 768), (768, 2))],
)
def test_batch_broadcast(body, a, b):
    check(body, {"a": noise(*a)}, {"b": noise(*b)})


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**40)])
def test_an_index_out_of_range_names_its_node(device, index):
    feeds = {"x": noise(5, 3), "i": ints(0, 4)}
    session = check('["lookup"] g = Gather(x, i) y = Relu(g)', feeds, device=device)
    with pytest.raises(pyweb.InputError, match=r"Gather node 'lookup'.*\[-5, 4\]"):
        session.run(None, feeds | {"i": ints(0, index)})
    assert session.run(None, feeds)[0].shape == (2, 3)


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("y = Div(x, d)", np.int64),
        ("y = Mod(x, d)", np.uint8),
        ("s = Shape(x) z = Sub(s, three) y = Div(s, z)", np.int32),
    ],
)
def test_an_integer_division_by_zero_names_its_node(device, body, dtype):
    def feeds(*divisors):
        return {"x": np.full(len(divisors), 7, dtype), "d": np.array(divisors, dtype)}

    axes = {"x": ["n"], "d": ["n"]}
    session = check(body, feeds(2, 3), {"three": ints(3)}, device=device, axes=axes)
    with pytest.raises(pyweb.InputError, match="node 'y': an integer is divided by zero"):
        session.run(None, feeds(2, 0, 1))


def test_float64_runs_on_the_host_and_is_reported():
    body = """r = Relu(x) d = Cast <to = 11> (r) ["root"] s = Sqrt(d)
              f = Cast <to = 1> (s) y = Add(f, r)"""
    stats = check(body, {"x": noise(70)}, axes={"x": ["n"]}).stats
    assert [node.op_type for node in stats.host_nodes] == ["Cast", "Sqrt", "Cast"]
    assert (stats.host_nodes[1].name, stats.host_nodes[1].reason) == (
        "root",
        "WebGPU has no float64",
    )
    assert stats.dispatches == 2
