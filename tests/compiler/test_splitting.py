"""Tensors that are larger than one binding."""

import numpy as np
import pytest

import pyweb
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.kernel_cases import block_weights


@pytest.fixture(scope="module")
def narrow():
    """A device that is taken to bind 64 KiB."""
    device = pyweb.Device()
    device._gpu.max_binding = 2**16
    return device


BLOCKS, (CODES, SCALES) = block_weights(128, 3000)
SPLIT = {
    "elementwise": ("s = Mul(x, w) y = Tanh(s)", {"x": noise(3, 20001)}, {"w": noise(20001)}),
    "weights": ("y = MatMul(x, w)", {"x": noise(3, 70)}, {"w": noise(70, 900)}),
    "rows": ("y = MatMul(x, w)", {"x": noise(900, 70)}, {"w": noise(70, 30)}),
    "a large middle": (
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)",
        {"x": noise(300, 8)},
        {"w": noise(8, 200), "v": noise(200, 8)},
    ),
    "a table": ("y = Gather(w, i)", {"i": ints(0, 2999, -1, 1500, 700)}, {"w": noise(3000, 16)}),
    "a quantized table": (
        f"""t = Reshape(b, flat) x = com.microsoft.GatherBlockQuantized <block_size = 32> (t, i, s)
            y = com.microsoft.MatMulNBits {BLOCKS} (x, b, s)""",
        {"i": ints(0, 2999, 1500)},
        {"b": CODES, "s": SCALES, "flat": ints(3000, -1)},
    ),
    "an image": (
        "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Conv <strides = [2, 2]> (c, v)",
        {"x": noise(1, 3, 90, 70)},
        {"w": noise(8, 3, 3, 3), "v": noise(2, 8, 3, 3)},
    ),
    "filters": ("y = Conv(x, w)", {"x": noise(1, 32, 4, 4)}, {"w": noise(150, 32, 3, 3)}),
}


@pytest.mark.parametrize("name", SPLIT)
def test_what_is_larger_than_a_binding_is_split(narrow, name):
    body, feeds, constants = SPLIT[name]
    model = model_of(body, feeds, constants)
    assert_close(pyweb.InferenceSession(model, device=narrow).run(None, feeds), ort(model, feeds))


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


def test_what_cannot_be_split_gets_both_sizes(narrow):
    feeds = {"x": noise(50000)}
    with pytest.raises(pyweb.OutOfMemoryError, match=r"200,000 bytes.*65,536"):
        pyweb.InferenceSession(model_of("y = Softmax(x)", feeds), device=narrow).run(None, feeds)
