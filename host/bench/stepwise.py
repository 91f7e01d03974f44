"""Builds the benchmark's sequential cases: selection, recurrences and loops.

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


def _sparse_suppression(count: int, *, classes: int, passing: int) -> Workload:
    """Returns a detector's usual case: few scores pass the threshold, most in a few classes."""
    random = np.random.default_rng(0)
    scores = random.uniform(0, 0.2, (1, classes, count)).astype(np.float32)
    kinds = np.minimum(random.geometric(0.2, passing) - 1, classes - 1)
    scores[0, kinds, random.choice(count, passing, replace=False)] = random.uniform(0.3, 1, passing)
    return _workload(
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)",
        {"boxes": _boxes(count, canvas=400, largest=200)[None], "scores": scores},
        {"most": np.int64(500), "overlap": np.float32(0.5), "least": np.float32(0.25)},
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


def _scan(iterations: int) -> Workload:
    return _workload(
        """last, y = Scan(first, x) <num_scan_inputs = 1,
            body = step (float[1, 16] h, float[1, 16] row)
            => (float[1, 16] next, float[1, 16] entry) {
                mixed = MatMul(h, w) sum = Add(mixed, row) next = Tanh(sum) entry = Identity(next)
            }>""",
        {"first": _noise(1, 16), "x": _noise(iterations, 1, 16)},
        {"w": _noise(16, 16, scale=0.1)},
    )


def _counted_loop(iterations: int) -> Workload:
    return _workload(
        """y = Loop(iterations, , first) <body = step (int64 i, bool go, float[1, 16] h)
            => (bool further, float[1, 16] next) {
                further = Identity(go) mixed = MatMul(h, w) sum = Add(mixed, x) next = Tanh(sum)
            }>""",
        {"first": _noise(1, 16), "x": _noise(1, 16, seed=1)},
        {"w": _noise(16, 16, scale=0.1), "iterations": np.int64(iterations)},
    )


def _growing_sequence(iterations: int) -> Workload:
    return _workload(
        """empty = SequenceEmpty()
           full = Loop(iterations, , empty) <body = step (int64 i, bool go, seq(float[1, 16]) rows)
            => (bool further, seq(float[1, 16]) longer) {
                further = Identity(go) row = Gather(x, i) longer = SequenceInsert(rows, row)
            }>
           y = ConcatFromSequence <axis = 0> (full)""",
        {"x": _noise(iterations, 1, 16)},
        {"iterations": np.int64(iterations)},
    )


def _growing_state(length: int, *, condition: str) -> Workload:
    return _workload(
        f"""y = Loop(, always, x) <body = step (int64 i, bool go, float[?] state)
            => (bool further, float[?] longer) {{
                last = Slice(state, minus, end) next = Add(last, one)
                longer = Concat <axis = 0> (state, next) {condition}
            }}>""",
        {"x": np.ones(1, np.float32)},
        {
            "always": True,
            "minus": np.array([-1], np.int64),
            "end": np.array([2**31], np.int64),
            "one": np.float32(1),
            "length": np.int64(length),
            "greatest": np.float32(length),
        },
    )


def _embedding_bag(bags: int, *, indices: int) -> Workload:
    """Returns `torch.nn.EmbeddingBag(1000, 16)` as TorchScript's exporter spells it."""
    random = np.random.default_rng(0)
    offsets = np.sort([0, *random.choice(indices - 1, bags - 1, replace=False) + 1])
    return _workload(
        """size = Shape(x) starts = Concat <axis = 0> (offsets, size)
           ends = Slice(starts, one, end, zero, one) shape = Shape(ends) count = Squeeze(shape)
           y = Loop(count, always) <body = step (int64 i, bool go) => (bool further, float[?] bag) {
                start = Gather(starts, i) stop = Gather(ends, i)
                first = Unsqueeze(start, zero) last = Unsqueeze(stop, zero)
                own = Slice(x, first, last, zero) rows = Gather(table, own)
                bag = ReduceMean <keepdims = 0> (rows, zero) further = Cast <to = 9> (always)
           }>""",
        {"x": random.integers(0, 1000, indices, np.int64), "offsets": offsets.astype(np.int64)},
        {
            "table": _noise(1000, 16),
            "always": True,
            "zero": np.array([0], np.int64),
            "one": np.array([1], np.int64),
            "end": np.array([2**63 - 1], np.int64),
        },
    )


def _adaptive_pool(size: int, *, bins: int) -> Workload:
    """Returns `adaptive_avg_pool2d` to bins that do not divide the size, as PyTorch exports it.

    It gathers every bin at the largest bin's size, masks what is beyond it, and adds up slices.
    """
    starts, ends = np.arange(bins) * size // bins, -(-np.arange(1, bins + 1) * size // bins)
    taps = range(max(ends - starts))
    indices = starts[:, None] + taps
    clamped = np.minimum(indices, size - 1).astype(np.int64)
    nodes = [
        """planes = Transpose <perm = [2, 3, 0, 1]> (x) picked = GatherND(planes, pixels)
           all = Transpose <perm = [4, 5, 0, 1, 2, 3]> (picked)
           some = Where(below, sum0, all) masked = Where(beyond, sum0, some)"""
    ]
    for i in taps:
        nodes.append(f"row{i} = Gather <axis = 3> (masked, at{i})")
        for j in taps:
            k = i * len(taps) + j
            nodes.append(f"tap{k} = Gather <axis = 4> (row{i}, at{j})")
            nodes.append(f"sum{k + 1} = Add(sum{k}, tap{k})")
    return _workload(
        "\n".join([*nodes, f"y = Div(sum{len(taps) ** 2}, areas)"]),
        {"x": _noise(1, 8, size, size)},
        {f"at{i}": np.int64(i) for i in taps}
        | {
            "pixels": np.stack(np.broadcast_arrays(clamped[..., None, None], clamped), -1),
            "below": (indices >= ends[:, None])[..., None, None],
            "beyond": indices >= ends[:, None],
            "sum0": np.float32(0),
            "areas": np.outer(ends - starts, ends - starts).astype(np.float32),
        },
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
           full = Loop(count, always, empty) <body = step (int64[1] i, bool go, seq(float[?, ?]) s)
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
    "suppression, 400 of 672,000 scores pass": lambda: _sparse_suppression(
        8400, classes=80, passing=400
    ),
    "roi align, 300 boxes": lambda: _roi_align(300),
    "lstm 16 wide, 1,000 steps": lambda: _recurrent("LSTM", gates=4, hidden=16, steps=1000),
    "lstm, 2 layers both ways, 32 steps": lambda: _bidirectional(hidden=128, steps=32),
    "gru 64 wide, 200 steps": lambda: _recurrent("GRU", gates=3, hidden=64, steps=200),
    "scan, 1,000 iterations": lambda: _scan(1000),
    "loop, 1,000 iterations": lambda: _counted_loop(1000),
    "linear attention, 256 tokens": lambda: _linear_attention(256, heads=4, depth=32),
    "sequence of 140 inserts": lambda: _growing_sequence(140),
    "repeat_interleave of 150 rows": lambda: _repeat_interleave(150),
    "a state that grows to a size of 300": lambda: _growing_state(
        300, condition="size = Size(longer) further = Less(size, length)"
    ),
    "a state that grows to a value of 300": lambda: _growing_state(
        300, condition="value = Squeeze(next) further = Less(value, greatest)"
    ),
    "embedding bag, 200 bags": lambda: _embedding_bag(200, indices=1000),
    "adaptive pool, 65×65 to 3×3": lambda: _adaptive_pool(65, bins=3),
}
STEPWISE = {f"stepwise {name}": build for name, build in _CASES.items()}
