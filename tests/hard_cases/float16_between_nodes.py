"""Sums, squares and exponentials that float16 cannot hold, on the way to results that it can."""

import numpy as np

from tests.graphs import ints
from tests.hard_cases import hard_case

X = np.float16([[200, 200], [300, -400], [3, 4]])
WIDE = X.astype(np.float64)
SQUARES = (WIDE**2).sum(1, keepdims=True)
CONSTANTS = {"last": ints(1), "tiny": np.float16(1e-3), "four": np.float16([4])}
CONSTANTS |= {"quarter": np.float16(0.25), "sixteenth": np.float16(1 / 16)}
SOFTMAX = np.exp(WIDE / 16) / np.exp(WIDE / 16).sum(1, keepdims=True)
GRAPHS = {
    "a unit vector": (
        "q = Mul(x, x) s = ReduceSum(q, last) r = Sqrt(s) y = Div(x, r)",
        WIDE / SQUARES**0.5,
    ),
    "squares that are read twice": (
        "q = Mul(x, x) s = ReduceSum(q, last) y = Div(q, s)",
        WIDE**2 / SQUARES,
    ),
    "a sum through views and a bound": (
        """s = ReduceSumSquare <keepdims = 0> (x, last) u = Unsqueeze(s, last) m = Max(u, tiny)
           z = Shape(x) e = Expand(m, z) r = Sqrt(e) y = Div(x, r)""",
        WIDE / SQUARES**0.5,
    ),
    "a norm of fourth powers": (
        "q = Pow(x, four) s = ReduceSum(q, last) y = Pow(s, quarter)",
        (WIDE**4).sum(1, keepdims=True) ** 0.25,
    ),
    "a softmax without a shift": (
        "t = Mul(x, sixteenth) e = Exp(t) s = ReduceSum(e, last) y = Div(e, s)",
        SOFTMAX,
    ),
    "a sum that is itself the output": ("y = ReduceSumSquare(x, last)", SQUARES),
}


def cases():
    for name, (body, wide) in GRAPHS.items():
        with np.errstate(over="ignore"):
            expected = [[wide.astype(np.float16)]]
        yield hard_case(name, body, [{"x": X}], CONSTANTS, expected=expected)
