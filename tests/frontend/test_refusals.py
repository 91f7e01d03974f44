"""Models that contradict themselves, or ask too much, are refused before anything large is made."""

import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pyweb
from tests.graphs import assert_close, ints, model_of, noise, session_of
from tests.reading import SAMPLES, assert_read_as_by_onnx

FEEDS = {"x": noise(2)}
HUGE = {"shape": ints(10**6, 10**6)}


def with_functions(*bodies):
    """Returns a model that calls F0. Body i defines Fi, and calls the one after it as `Next`."""
    model = model_of("y = f.F0(x)", FEEDS)
    model.opset_import.add(domain="f", version=1)
    header = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'
    for number, body in enumerate([*bodies, "y = Neg(x)"]):
        text = f"{header} F{number} (x) => (y) {{ {body.replace('Next', f'f.F{number + 1}')} }}"
        model.functions.append(onnx.parser.parse_function(text))
    return model


def with_weight(**fields):
    model = model_of("y = Add(x, w)", FEEDS)
    model.graph.initializer.add(name="w", data_type=1, **fields)
    return model


def with_sparse(indices, shape):
    model = model_of("y = Add(x, w)", FEEDS)
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(ints(*indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return model


def with_external(**entries):
    listed = [{"key": key, "value": x} for key, x in ({"location": "w.bin"} | entries).items()]
    return with_weight(dims=[2], data_location=1, external_data=listed)


REFUSED = {
    "cycle": model_of("a = Add(x, y) y = Neg(a)", FEEDS),
    "nothing produces": model_of("y = Add(x, ghost)", FEEDS),
    "already defined": model_of("y = Neg(x) y = Abs(x)", FEEDS),
    "kernel_shape is": model_of(
        "i = Reshape(x, shape) y = ConvTranspose <kernel_shape = [3]> (i, i)",
        FEEDS,
        {"shape": ints(1, 1, 2)},
    ),
    "holds 1 elements": with_weight(dims=[10**6, 10**6], raw_data=bytes(4)),
    "is not valid": with_weight(dims=[0, 2**31 - 1, 2**31 - 1, 2**31 - 1]),
    "calls itself": with_functions("y = Next(x)", "y = f.F0(x)"),
    "1,099,511,627,776 nodes": with_functions(*["a = Next(x) y = Next(a)"] * 40),
    "nested more than": with_functions(*["y = Next(x)"] * 2000),
    "4,000,000,000,000 bytes": model_of(
        "c = ConstantOfShape(shape) e = Exp(c) y = ReduceSum(e)", FEEDS, HUGE
    ),
    "1,000,000,000,000 elements": model_of(
        "s = ReduceSum(x) e = Expand(s, shape) y = ReduceSum(e)", FEEDS, HUGE
    ),
    "more than 32 axes": model_of("y = Expand(x, shape)", FEEDS, {"shape": ints(*[1] * 40)}),
    "sparse tensor 'w': it would take": with_sparse([0], [10**6, 10**6]),
    "an index of at least 0": with_sparse([-1], [2]),
    "bytes 4 to 12": with_external(offset="4"),
    "not a number": with_external(offset="four"),
    "not inside": with_external(location="/w.bin"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_cause_is_named_without_a_large_allocation(cause, tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(8))
    (tmp_path / "model.onnx").write_bytes(REFUSED[cause].SerializeToString())
    device = pyweb.Device()
    tracemalloc.start()
    try:
        with pytest.raises(pyweb.Error, match=cause):
            session_of(tmp_path / "model.onnx", device=device).run(None, FEEDS)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**25


def test_what_is_within_the_limits_runs():
    x = FEEDS["x"]
    assert_close(session_of(with_functions(*["y = Next(x)"] * 40)).run(None, FEEDS), [-x])
    assert_close(session_of(with_sparse([1], [2])).run(None, FEEDS), [x + np.float32([0, 5])])


def test_damaged_bytes_are_refused_or_read_as_onnx_reads_them():
    chance = random.Random(0)
    for sample in SAMPLES:
        assert_read_as_by_onnx(sample)
        for _ in range(700):
            data = bytearray(sample)
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            assert_read_as_by_onnx(bytes(data))
