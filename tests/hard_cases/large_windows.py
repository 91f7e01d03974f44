"""Windows as large as their input or larger, and those that no kernel takes whole."""

import numpy as np

from tests.graphs import noise
from tests.hard_cases import hard_case


def _mean(model, feeds):
    return [feeds["x"].mean((2, 3), np.float64, keepdims=True).astype(np.float32)]


def _beyond_the_input():
    whole = "kernel_shape = [1280, 1280], strides = [1280, 1280]"
    images = [{"x": noise(2, 5, *sizes)} for sizes in [(7, 7), (9, 5), (1, 1)]]
    axes = {"x": [2, 5, "h", "w"]}
    body = f"y = AveragePool <{whole}, ceil_mode = 1> (x)"
    yield hard_case("a window beyond the input", body, images, axes=axes, expected=_mean)
    for name, body in {
        "an average without ceil_mode": f"y = AveragePool <{whole}> (x)",
        "an average of padding": f"y = AveragePool <{whole}, count_include_pad = 1> (x)",
        "a maximum's index": f"m, y = MaxPool <{whole}, ceil_mode = 1> (x)",
        "a norm": f"y = LpPool <{whole}, ceil_mode = 1> (x)",
        "one axis": "y = MaxPool <kernel_shape = [9, 2], strides = [3, 2], ceil_mode = 1> (x)",
        "no position": "y = MaxPool <kernel_shape = [8, 2]> (x)",
    }.items():
        yield hard_case(f"a window beyond the input: {name}", body, images[:1])


def _beyond_a_kernel():
    image = [{"x": noise(1, 1, 260, 257)}]
    body = "y = AveragePool <kernel_shape = [260, 257]> (x)"
    yield hard_case("a pool as large as the image", body, image, expected=_mean)
    body = "y = MaxPool <kernel_shape = [258, 256], pads = [0, 1, 0, 0]> (x)"
    yield hard_case("a large pool that slides", body, image)
    body = "y = MaxPool <kernel_shape = [70000], strides = [4000]> (x)"
    yield hard_case("a long pool", body, [{"x": np.arange(78000, dtype=np.float32)[None, None]}])
    for name, shape, weights in [
        ("filters as large as the image", (1, 2, 110, 100), (3, 2, 110, 100)),
        ("large filters that slide", (1, 2, 112, 101), (3, 2, 110, 100)),
        ("four spatial axes", (2, 2, 4, 3, 4, 3), (3, 2, 2, 2, 3, 1)),
    ]:
        yield hard_case(name, "y = Conv(x, w)", [{"x": noise(*shape)}], {"w": noise(*weights)})


def cases():
    yield from _beyond_the_input()
    yield from _beyond_a_kernel()
