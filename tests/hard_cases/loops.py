"""Loops that are recorded whole, and sequences whose length is symbolic."""

import numpy as np

from tests.graphs import ints, noise
from tests.hard_cases import hard_case

RUNS = [{"x": noise(2, n, 4), "n": np.array(n)} for n in (7, 1, 12)]
OPTIONS = {"axes": {"x": [2, "length", 4]}}
CONSTANTS = {"yes": np.array(True), "zero": ints(0), "one": ints(1), "back": np.int64(-1)}
# As PyTorch exports x.repeat_interleave(counts, dim=1).
REPEAT_INTERLEAVE = """
    shape = Shape(counts) ones = ConstantOfShape <value = int64[1] {1}> (shape)
    each = SplitToSequence(counts, ones) rows = SplitToSequence <axis = 1> (x, ones)
    empty = SequenceEmpty()
    s = Loop(n, yes, empty) <body = b (int64 i, bool c, seq(float[?, ?, ?]) q)
        => (bool d, seq(float[?, ?, ?]) r) {
        count = SequenceAt(each, i) row = SequenceAt(rows, i) column = Unsqueeze(row, two)
        times = Concat <axis = 0> (before, count, after) rank = Shape(times)
        all = ConstantOfShape <value = int64[1] {1}> (rank) minus = Mul(all, back)
        open = Equal(times, minus) sizes = Where(open, all, times) many = Expand(column, sizes)
        joined = Reshape(many, flat) r = SequenceInsert(q, joined) d = Cast <to = 9> (yes) }>
    y = ConcatFromSequence <axis = 1> (s)"""
REPEAT_CONSTANTS = CONSTANTS | {
    "two": ints(2),
    "before": ints(2, 1),
    "after": ints(4),
    "flat": ints(2, -1, 4),
}


def growing(step, after, first="SequenceEmpty()"):
    """Returns a loop that carries the sequence q as r, and whose result is s."""
    return f"""rows = SplitToSequence <axis = 1> (x) e = {first}
        s = Loop(n, yes, e) <body = b (int64 i, bool c, seq(float[?, ?, ?]) q)
            => (bool d, seq(float[?, ?, ?]) r) {{
            d = Identity(c) row = SequenceAt(rows, i) {step} }}> {after}"""


DOUBLING = """y = Loop({count}, , x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] t)
    {{ t = Add(a, a) below = Less(t, eight) d = Squeeze(below) }}>"""
INVALID = "Gather(table, five)"


def _conditions_and_invalid_bodies():
    runs = [{"x": np.float32([1])}, {"x": np.float32([2**-20])}]
    constants = {"ten": np.int64(10), "eight": np.float32(8), "five": np.int64(5)}
    constants |= {"table": noise(2, 3), "none": np.int64(0)}
    for name, count, last in (("a count", "ten", 2**-10), ("no count", '""', 8)):
        expected = [[np.float32([8])], [np.float32([last])]]
        body = DOUBLING.format(count=count)
        yield hard_case(f"a body's condition with {name}", body, runs, constants, expected=expected)
    for name, body in {
        "an invalid arm that is never taken": f"""c = Less(x, eight) y = If(c) <
            then_branch = t () => (float[1] u) {{ u = Neg(x) }},
            else_branch = e () => (float[3] v) {{ v = {INVALID} }}>""",
        "an invalid body that never runs": f"""n = Neg(x) y = Loop(none, , n) <body = b
            (int64 i, bool c, float[1] a) => (bool d, float[3] t)
            {{ d = Identity(c) t = {INVALID} }}>""",
    }.items():
        yield hard_case(name, body, runs, constants, expected=[[-run["x"]] for run in runs])


def cases():
    yield from _conditions_and_invalid_bodies()
    joined = "y = ConcatFromSequence <axis = -2> (s)"
    for name, body in {
        "a sequence as the output": growing(
            "a = Neg(row) r = SequenceInsert(q, a)", "y = Identity(s)"
        ),
        "items of growing length": growing(
            "end = Add(i, one) a = Slice(x, zero, end, one) r = SequenceInsert(q, a)", joined
        ),
        "a body that reads its sequence": growing(
            """p = SequenceAt(q, back) a = Max(p, row)
               k = SequenceLength(q) r = SequenceInsert(q, a, k)""",
            joined,
            first="SplitToSequence <axis = 1> (x)",
        ),
        "inserting at the front": growing("k = Sub(i, i) r = SequenceInsert(q, row, k)", joined),
    }.items():
        yield hard_case(name, body, RUNS, CONSTANTS, **OPTIONS)
    yield hard_case(
        "a scan along a dynamic axis",
        """h = ReduceMin <keepdims = 0> (x, one) last, y = Scan(h, x) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[2, 4] s, float[2, 4] e)
            => (float[2, 4] t, float[2, 4] o) { t = Max(s, e) o = Sub(t, e) }>""",
        RUNS,
        CONSTANTS,
        outputs=["last", "y"],
        **OPTIONS,
    )
    runs = [feeds | {"counts": noise(int(feeds["n"]), dtype=np.int64) % 3 + 1} for feeds in RUNS]
    axes = OPTIONS["axes"] | {"counts": ["length"]}
    yield hard_case("repeat_interleave", REPEAT_INTERLEAVE, runs, REPEAT_CONSTANTS, axes=axes)
    negated = REPEAT_INTERLEAVE.replace(
        "joined = Reshape(many, flat)", "m = Neg(many) joined = Reshape(m, flat)"
    )
    yield hard_case("a look-alike of repeat_interleave", negated, runs, REPEAT_CONSTANTS, axes=axes)
