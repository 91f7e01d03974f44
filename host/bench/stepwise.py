"""Builds the benchmark's cases that go step by step on a CPU: selection, recurrences and loops.

onnxruntime's WebGPU provider leaves most of this work to the CPU, so these cases are timed beside
its CPU provider, on one thread.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .graphs import Workload

Arrays = Mapping[str, Any]


def _noise(*shape: int, scale: float = 1.0, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * scale


def _workload(nodes: str, feeds: Arrays, constants: Arrays) -> Workload:
    """Returns a model of nodes in ONNX's text syntax, whose output is `y`, and its feeds."""
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} bench () => () {{ {nodes} }}")
    for name, x in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
    model.graph.output.append(helper.make_empty_tensor_value_info("y"))
    for name, x in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return model.SerializeToString(), dict(feeds)


def _boxes(count: int, *, canvas: int, largest: int) -> Any:
    """Returns the corners of boxes on a square canvas. Most are small, and a few are large."""
    random = np.random.default_rng(0)
    sides = np.exp(random.uniform(np.log(8), np.log(largest), (count, 2)))
    starts = random.uniform(0, canvas - sides)
    return np.concatenate([starts, starts + sides], 1).astype(np.float32)


def _top_k(k: int, length: int) -> Workload:
    return _workload(
        "values, y = TopK(x, k)", {"x": _noise(1, length)}, {"k": np.array([k], np.int64)}
    )


def _suppression(count: int, *, classes: int, least_score: float) -> Workload:
    boxes = _boxes(count, canvas=400, largest=200)[None]
    return _workload(
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)",
        {"boxes": boxes, "scores": _noise(1, classes, count)},
        {"most": np.int64(500), "overlap": np.float32(0.5), "least": np.float32(least_score)},
    )


def _roi_align(count: int) -> Workload:
    return _workload(
        "y = RoiAlign <output_height = 7, output_width = 7> (x, boxes, images)",
        {"x": _noise(1, 64, 128, 128), "boxes": _boxes(count, canvas=128, largest=128)},
        {"images": np.zeros(count, np.int64)},
    )


def _recurrent_weights(
    layer: str, *, gates: int, width: int, hidden: int, directions: int = 1
) -> dict[str, Any]:
    return {
        f"w{layer}": _noise(directions, gates * hidden, width, scale=width**-0.5),
        f"r{layer}": _noise(directions, gates * hidden, hidden, scale=hidden**-0.5, seed=1),
        f"b{layer}": _noise(directions, 2 * gates * hidden, scale=0.1),
    }


def _recurrent(op_type: str, *, gates: int, hidden: int, steps: int) -> Workload:
    return _workload(
        f"y = {op_type} <hidden_size = {hidden}> (x, w, r, b)",
        {"x": _noise(steps, 1, hidden)},
        _recurrent_weights("", gates=gates, width=hidden, hidden=hidden),
    )


def _bidirectional(*, hidden: int, steps: int) -> Workload:
    layer = f'LSTM <hidden_size = {hidden}, direction = "bidirectional">'
    return _workload(
        f"""both = {layer} (x, w1, r1, b1)
            beside = Transpose <perm = [0, 2, 1, 3]> (both)
            joined = Reshape(beside, shape)
            y = {layer} (joined, w2, r2, b2)""",
        {"x": _noise(steps, 1, hidden)},
        _recurrent_weights("1", gates=4, width=hidden, hidden=hidden, directions=2)
        | _recurrent_weights("2", gates=4, width=2 * hidden, hidden=hidden, directions=2)
        | {"shape": np.array([0, 0, -1], np.int64)},
    )


def _scan(turns: int) -> Workload:
    return _workload(
        """last, y = Scan(first, x) <num_scan_inputs = 1,
            body = turn (float[1, 16] h, float[1, 16] row)
            => (float[1, 16] next, float[1, 16] entry) {
                mixed = MatMul(h, w) sum = Add(mixed, row) next = Tanh(sum) entry = Identity(next)
            }>""",
        {"first": _noise(1, 16), "x": _noise(turns, 1, 16)},
        {"w": _noise(16, 16, scale=0.1)},
    )


def _counted_loop(turns: int) -> Workload:
    return _workload(
        """y = Loop(turns, , first) <body = turn (int64 i, bool go, float[1, 16] h)
            => (bool further, float[1, 16] next) {
                further = Identity(go) mixed = MatMul(h, w) sum = Add(mixed, x) next = Tanh(sum)
            }>""",
        {"first": _noise(1, 16), "x": _noise(1, 16, seed=1)},
        {"w": _noise(16, 16, scale=0.1), "turns": np.int64(turns)},
    )


def _growing_sequence(turns: int) -> Workload:
    return _workload(
        """empty = SequenceEmpty()
           full = Loop(turns, , empty) <body = turn (int64 i, bool go, seq(float[1, 16]) rows)
            => (bool further, seq(float[1, 16]) longer) {
                further = Identity(go) row = Gather(x, i) longer = SequenceInsert(rows, row)
            }>
           y = ConcatFromSequence <axis = 0> (full)""",
        {"x": _noise(turns, 1, 16)},
        {"turns": np.int64(turns)},
    )


def _repeat_interleave(rows: int) -> Workload:
    """Returns `torch.repeat_interleave(x, repeats, dim=0)` as TorchScript's exporter spells it."""
    repeats = np.random.default_rng(0).integers(1, 5, rows, np.int64)
    return _workload(
        """count = Shape(repeats)
           ones = ConstantOfShape <value = int64[1] {1}> (count)
           counts = SplitToSequence(repeats, ones)
           rows = SplitToSequence(x, ones)
           empty = SequenceEmpty()
           full = Loop(count, always, empty) <body = turn (int64[1] i, bool go, seq(float[?, ?]) s)
            => (bool further, seq(float[?, ?]) longer) {
                times = SequenceAt(counts, i) row = SequenceAt(rows, i) deep = Unsqueeze(row, one)
                wanted = Concat <axis = 0> (one, times, width)
                rank = Shape(wanted) units = ConstantOfShape <value = int64[1] {1}> (rank)
                unknown = Mul(units, minus) is_kept = Equal(wanted, unknown)
                shape = Where(is_kept, units, wanted)
                copies = Expand(deep, shape) piece = Reshape(copies, flat)
                longer = SequenceInsert(s, piece) further = Cast <to = 9> (always)
            }>
           y = ConcatFromSequence <axis = 0> (full)""",
        {"x": _noise(rows, 16), "repeats": repeats},
        {
            "always": True,
            "minus": np.int64(-1),
            "one": np.array([1], np.int64),
            "width": np.array([16], np.int64),
            "flat": np.array([-1, 16], np.int64),
        },
    )


def _linear_attention(tokens: int, *, heads: int, depth: int) -> Workload:
    q, k, v = (_noise(1, tokens, heads * depth, scale=depth**-0.5, seed=i) for i in range(3))
    gate = _noise(1, tokens, heads)
    return _workload(
        f"""y, state = com.microsoft.LinearAttention
            <q_num_heads = {heads}, kv_num_heads = {heads}, update_rule = "gated_delta">
            (q, k, v, , decay, beta)""",
        {"q": q, "k": k, "v": v, "decay": -abs(gate) / 10, "beta": 1 / (1 + np.exp(gate))},
        {},
    )


_CASES: dict[str, Callable[[], Workload]] = {
    "top 50 of 262,144": lambda: _top_k(50, 262_144),
    "suppression, 500 boxes": lambda: _suppression(500, classes=1, least_score=-10),
    "suppression, 8,400 boxes of 80 classes": lambda: _suppression(8400, classes=80, least_score=2),
    "roi align, 300 boxes": lambda: _roi_align(300),
    "lstm 16 wide, 1,000 steps": lambda: _recurrent("LSTM", gates=4, hidden=16, steps=1000),
    "lstm, 2 layers both ways, 32 steps": lambda: _bidirectional(hidden=128, steps=32),
    "gru 64 wide, 200 steps": lambda: _recurrent("GRU", gates=3, hidden=64, steps=200),
    "scan, 1,000 turns": lambda: _scan(1000),
    "loop, 1,000 turns": lambda: _counted_loop(1000),
    "linear attention, 256 tokens": lambda: _linear_attention(256, heads=4, depth=32),
    "sequence of 140 inserts": lambda: _growing_sequence(140),
    "repeat_interleave of 150 rows": lambda: _repeat_interleave(150),
}
STEPWISE = {f"stepwise {name}": build for name, build in _CASES.items()}
