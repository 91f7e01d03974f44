"""Plans that hold for every size: scans, sorts, broadcasts and masked assignments."""

import numpy as np

from tests.graphs import noise
from tests.hard_cases import hard_case

MASKED = """m = Greater(x, zero) f = NonZero(m) i = Transpose(f) r = GatherND(x, i)
    l = Log(r) y = ScatterND(x, i, l)"""


def cases():
    yield hard_case(
        "a scatter whose sort and scan take ever more passes",
        'y = ScatterElements <reduction = "add"> (x, i, u)',
        [
            {"x": noise(5).round(), "i": noise(n, dtype=np.int64) % 5, "u": noise(n).round()}
            for n in (3, 70, 5000, 17)
        ],
        axes={"i": ["n"], "u": ["n"]},
    )
    shapes = [((1, 5), (3, 5)), ((3, 5), (3, 5)), ((3, 1), (1, 5)), ((1, 1), (1, 1))]
    yield hard_case(
        "axes that are 1 in some runs",
        "y = Sub(a, b)",
        [{"a": noise(*a), "b": noise(*b, seed=1)} for a, b in shapes],
        axes=dict.fromkeys("ab", (None, None)),
    )
    yield hard_case(
        "the logarithms of the positive elements",
        MASKED,
        [{"x": x} for x in (noise(3, 5), -abs(noise(2, 2)), noise(1, 70))],
        {"zero": np.float32(0)},
        axes={"x": ["n", "m"]},
    )
