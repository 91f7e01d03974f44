"""Shapes that follow from an empty list, or from a scale that an exporter computed."""

import numpy as np

from tests.graphs import ints, noise
from tests.hard_cases import hard_case


def _empty_lists():
    feeds = [{"x": noise(3, 1, 2)}]
    for name, body in {
        "Squeeze": "y = Squeeze(x, none)",
        "ReduceSum": "y = ReduceSum(x, none)",
        "ReduceMax that keeps all": "y = ReduceMax <noop_with_empty_axes = 1> (x, none)",
    }.items():
        yield hard_case(f"empty axes: {name}", body, feeds, {"none": ints()})


def _edges():
    empty = [{"x": noise(0, 3)}]
    yield hard_case("the mean of nothing", "y = ReduceMean(x, first)", empty, {"first": ints(0)})
    yield hard_case(
        "VALID, which overrides pads",
        'y = ConvTranspose <auto_pad = "VALID", pads = [1, 1]> (x, x)',
        [{"x": np.ones((1, 1, 3), np.float32)}],
        expected=[[np.float32([[[1, 2, 3, 2, 1]]])]],
    )


def _computed_scales():
    for mode, old, new in [("nearest", 4099, 120), ("linear", 4099, 120), ("nearest", 41, 49)]:
        body = f'y = Resize <mode = "{mode}"> (x, , s)'
        runs = [{"x": np.ones((1, 1, 1, n), np.float32)} for n in (old, old + 1, 3 * old)]
        scales = {"s": np.float32([1, 1, 1, new / old])}
        axes = {"x": [1, 1, 1, "n"]}
        yield hard_case(f"a computed scale: {mode}, {new}/{old}", body, runs, scales, axes=axes)


def cases():
    yield from _empty_lists()
    yield from _edges()
    yield from _computed_scales()
