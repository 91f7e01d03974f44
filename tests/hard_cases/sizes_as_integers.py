"""Integers that the host computes with symbolically must still behave as integers."""

import numpy as np

from tests.graphs import ints, noise
from tests.hard_cases import hard_case

VECTORS = [{"x": noise(n)} for n in (1, 2, 3, 5, 2)]
DYNAMIC = {"x": ["n"]}
AS_FLOAT = "s = Size(x) f = Cast <to = 1> (s)"
FILL = "i = Cast <to = 7> (g) u = Unsqueeze(i, first) y = Expand(a, u)"
THROUGH_FLOATS = {
    "a range up to a size": ("y = Range(a, f, b)", {"a": np.float32(0), "b": np.float32(1)}),
    "a size rounded up": (
        f"q = Div(f, a) g = Ceil(q) {FILL}",
        {"a": np.float32(3), "first": ints(0)},
    ),
    "a size scaled and truncated": (
        f"m = Mul(f, a) d = Sub(m, b) g = Max(d, b) {FILL}",
        {"a": np.float32(1.5), "b": np.float32(2.25), "first": ints(0)},
    ),
    "a size whose product is rounded": (
        f"g = Mul(f, a) {FILL}",
        {"a": np.float32(0.7), "first": ints(0)},
    ),
}


def by_length(function, dtype):
    return [[np.array([function(len(feeds["x"]))], dtype)] for feeds in VECTORS]


def wrapped(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def cases():
    yield hard_case(
        "a fed integer beyond the range of a size",
        """c = Greater(n, limit) y = If(c) <then_branch = a () => (float[2] o) { o = Neg(x) },
                                            else_branch = b () => (float[2] o) { o = Abs(x) }>""",
        [{"x": noise(2), "n": np.array(n)} for n in (5, 6, 4 * 10**9, -(2**63), 2**63 - 1, 7)],
        {"limit": np.int64(3 * 10**9)},
    )
    yield hard_case(
        "an int32 size that wraps",
        "s = Shape(x) i = Cast <to = 6> (s) m = Mul(i, billion) y = Div(m, seven)",
        VECTORS,
        {"billion": np.int32(10**9), "seven": np.int32(7)},
        axes=DYNAMIC,
        expected=by_length(lambda n: int(wrapped(n * 10**9, 32) / 7), np.int32),
    )
    yield hard_case(
        "an int64 size that wraps",
        "s = Shape(x) y = Add(s, most)",
        VECTORS,
        {"most": ints(2**63 - 1)},
        axes=DYNAMIC,
        expected=by_length(lambda n: wrapped(n + 2**63 - 1, 64), np.int64),
    )
    yield hard_case(
        "a size divided by another, which may be negative",
        "s = Shape(x) d = Add(s, s) z = Sub(d, five) q = Div(s, z) r = Mod(s, z) y = Add(q, r)",
        VECTORS,
        {"five": ints(5)},
        axes=DYNAMIC,
        expected=by_length(lambda n: int(n / (2 * n - 5)) + n % (2 * n - 5), np.int64),
    )
    for name, (body, constants) in THROUGH_FLOATS.items():
        runs = [{"x": noise(n)} for n in (1, 2, 7, 9, 21, 30)]
        yield hard_case(name, f"{AS_FLOAT} {body}", runs, constants, axes=DYNAMIC)
