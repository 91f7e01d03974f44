"""Exports models into folders, and the graphs that both executors are tested on."""

import numpy as np
from pyweb.host.conformance.cases import node_cases
from pyweb.host.conformance.judge import known_reason

import pyweb
from pyweb.api.exporting import Exporter, Range
from tests.frontend.test_control_flow import BRANCH, COUNTED, SCALARS
from tests.graphs import ints, noise
from tests.hard_cases import hard_case


def export(model, folder, sample=None, **ranges):
    """Returns the path of `model.json`. Each range is a pair."""
    folder.mkdir(parents=True, exist_ok=True)
    Exporter.open(model, pyweb.SessionOptions()).write(
        lambda name, data: (folder / name).write_bytes(data),
        samples=lambda: [sample],
        ranges={name: Range(*pair) for name, pair in ranges.items()},
    )
    return folder / "model.json"


def one_case_an_operator():
    seen = set()
    for case in sorted(node_cases(), key=lambda case: len(case.model.graph.node)):
        if not case.operators <= seen and not known_reason(case.name, in_browser=True):
            seen |= case.operators
            yield case


def _rows(counts, width, shift=lambda count: 0):
    return [{"x": noise(count, width) + shift(count)} for count in counts]


def dynamic_cases():
    """Only the first run of each is the export's sample."""
    n_by_4, w = {"x": ["n", 4]}, {"w": noise(4, 4) / 3}
    yield hard_case(
        "a product and a softmax",
        "p = MatMul(x, w) y = Softmax <axis = 0> (p)",
        _rows([30, 1, 3, 65, 300, 20000], 4),
        w,
        axes=n_by_4,
    )
    yield hard_case(
        "both arms of a branch",
        BRANCH,
        _rows([3, 2, 41, 50], 4, shift=lambda count: 1 if count % 2 else -1),
        SCALARS | w,
        axes=n_by_4,
    )
    yield hard_case(
        "a branch on one exact size",
        BRANCH.replace(
            "s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero)", "s = Size(x) c = Equal(s, odd)"
        ),
        _rows([3, 4320, 4321, 4322], 4),
        {"odd": np.int64(4 * 4321)} | w,
        axes=n_by_4,
    )
    yield hard_case(
        "a fed flag",
        BRANCH.replace("s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero)", ""),
        [{"x": noise(n, 4), "c": np.array(n > 2)} for n in (3, 1, 9)],
        w,
        axes=n_by_4,
    )
    yield hard_case(
        "a fed number of iterations",
        COUNTED,
        [{"x": noise(rows, 4), "n": np.array(n)} for rows, n in [(30, 3), (2, 1), (5, 300)]],
        w,
        outputs=["y", "steps"],
        axes={"x": ["rows", 4]},
    )
    yield hard_case(
        "a loop that grows until its data says",
        """y = Loop(, yes, x) <body = b (int64 i, bool c, float[?] h) => (bool d, float[?] o) {
            a = Abs(x) o = Concat <axis = 0> (h, a) s = ReduceSum <keepdims = 0> (o)
            d = Less(s, ten) }>""",
        [{"x": np.full(n, value, np.float32)} for n, value in [(3, 1), (1, 0.07), (70, 0.03)]],
        SCALARS,
        axes={"x": ["n"]},
    )
    yield hard_case(
        "a stack of single bytes",
        """last, y = Scan(no, x) <num_scan_inputs = 1, body = b (bool s, bool e) => (bool t, bool u)
            { t = Xor(s, e) u = Not(t) }>""",
        [{"x": noise(n, dtype=bool)} for n in (5, 1, 70)],
        {"no": np.array(False)},
        axes={"x": ["n"]},
    )
    yield hard_case(
        "a count of nonzeros",
        "r = Relu(x) i = NonZero(r) f = Cast <to = 1> (i) y = Sqrt(f)",
        _rows([3, 1, 2000, 40], 4, shift=lambda count: -9 * (count == 40)),
        axes=n_by_4,
    )
    yield hard_case(
        "a fed k",
        "y, i = TopK <axis = 0> (x, k)",
        [{"x": noise(n, 4), "k": ints(k)} for n, k in [(9, 2), (9, 9), (500, 1), (40, 17)]],
        axes=n_by_4,
    )
    yield hard_case(
        "an axis that is the sum of two others",
        "j = Concat <axis = 0> (a, b) y = Mul(j, c)",
        [
            {"a": noise(m), "b": noise(n), "c": noise(m + n)}
            for m, n in [(2, 3), (700, 1), (33, 2000)]
        ],
        axes={"a": ["m"], "b": ["n"], "c": [None]},
    )
    yield hard_case(
        "windows over two axes",
        "c = Conv <strides = [2, 2]> (x, w) y = MaxPool <kernel_shape = [2, 2]> (c)",
        [{"x": noise(1, 2, h, v)} for h, v in [(9, 9), (5, 5), (6, 131), (48, 7)]],
        {"w": noise(3, 2, 3, 3)},
        axes={"x": [1, 2, "height", "width"]},
    )
