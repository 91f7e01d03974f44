"""Values that float16 cannot hold, on the way to results that it can."""

import numpy as np

from tests.graphs import ints
from tests.hard_cases import hard_case

X = np.float16([[200, 200], [300, -400], [3, 4]])
WIDE = X.astype(np.float64)
SQUARES = (WIDE**2).sum(1, keepdims=True)
CONSTANTS = {"last": ints(1), "tiny": np.float16(1e-3), "four": np.float16([4])}
CONSTANTS |= {"quarter": np.float16(0.25), "sixteenth": np.float16(1 / 16)}
CONSTANTS |= {"w": np.float16([[2, 1], [1, 1.5]]), "gain": np.float16([1, 1])}
CONSTANTS |= {"large": np.float16(32), "first": ints(0), "three": np.int64(3)}
CONSTANTS |= {"second": np.int64(1)}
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
    "a product that is scaled down": (
        "t = Transpose(x) z = MatMul(x, t) y = Mul(z, tiny)",
        WIDE @ WIDE.T * float(np.float16(1e-3)),
    ),
    "squares before a product and a norm": (
        "r = Relu(x) q = Pow(r, four) z = MatMul(q, w) y = LayerNormalization(z, gain)",
        np.array([[1, -1], [1, -1], [-1, 1]]),
    ),
    "constants whose product is large": (
        "c = Pow(large, four) t = Div(x, c) y = Mul(t, c)",
        WIDE,
    ),
    "squares across a branch that data decides": (
        """q = Mul(x, x) s = ReduceSum(q, last) k = NonZero(x) n = Size(k) b = Cast <to = 9> (n)
           r = If(b) <then_branch = t () => (float16 u) { u = Add(s, s) },
                      else_branch = e () => (float16 v) { v = Neg(s) }>
           y = Div(q, r)""",
        WIDE**2 / SQUARES / 2,
    ),
    "squares that a loop reads, carries and stacks": (
        """q = Mul(x, x) s, all = Loop(three, , q) <body = b (int64 i, bool c, float16 a)
               => (bool d, float16 t, float16 e) { d = Identity(c) t = Add(a, q) e = Neg(t) }>
           m = ReduceMin <keepdims = 0> (all, first) u = Sub(s, m) y = Div(u, q)""",
        np.full(X.shape, 8),
    ),
    "squares in a sequence": (
        """q = Mul(x, x) rows = SplitToSequence(q) r = SequenceAt(rows, second)
           y = Div(q, r)""",
        WIDE**2 / WIDE[1] ** 2,
    ),
    "a cast, which rounds for its readers": (
        """q = Mul(x, x) f = Cast <to = 1> (q) h = Cast <to = 10> (f) y = Mul(h, sixteenth)""",
        np.array([[2500, 2500], [np.inf, np.inf], [9 / 16, 1]]),
    ),
}


def cases():
    for name, (body, wide) in GRAPHS.items():
        with np.errstate(over="ignore"):
            expected = [[wide.astype(np.float16)]]
        yield hard_case(name, body, [{"x": X}], CONSTANTS, expected=expected)
    yield hard_case(
        "a sum and its own maximum",
        "s = ReduceSum <keepdims = 0> (x, last) m, i = TopK(s, last) y = GreaterOrEqual(s, m)",
        [{"x": np.float16([[2048, 3], [1, 1]])}],
        CONSTANTS,
        expected=[[np.array([True, False])]],
    )
