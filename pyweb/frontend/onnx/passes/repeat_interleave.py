"""Rewrites PyTorch's `repeat_interleave`, which it exports as a loop, as a gather.

Each iteration of that loop would read its own count back. The gather reads back only their sum.
"""

from typing import NamedTuple

import numpy as np

from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node
from pyweb.frontend.onnx.passes.patterns import Match, Op, Var, match_in, rewrite

entry = Op("Unsqueeze", Op("SequenceAt", Var("entries"), Var("iteration")), Var("new_axis"))
times = Op(
    "Concat", Var("before"), Op("SequenceAt", Var("counts"), Var("iteration")), Var("after")
).called("times")
ones = Op("ConstantOfShape", Op("Shape", times)).called("ones")
repeated = Op("Expand", entry, Op("Where", Op("Equal", times, ones * -1), ones, times))
body = Op("SequenceInsert", Var("sequence"), Op("Reshape", repeated, Var("shape")).called("joined"))


class _Repeats(NamedTuple):
    """What a body repeats: the names of two sequences, and the entries' declared sizes."""

    entries: str
    counts: str
    sizes: list[int]  # 0 for a dynamic one, and -1 along the axis


@rewrite(
    Op(
        "ConcatFromSequence",
        Op("Loop", Var("count"), Var("going"), Op("SequenceEmpty")).called("loop"),
    ).called("whole")
)
def repeat_interleave(match: Match, output: str) -> list[Node]:
    loop, attributes = match.node("loop"), match.node("whole").attributes
    graph, axis = loop.subgraphs.get("body"), attributes.get("axis")
    is_plain = (
        len(loop.outputs) == 1
        and not attributes.get("new_axis")
        and _is_true(match, match["going"])
    )
    if graph is None or not is_plain or len(graph.inputs) != len(loop.inputs):
        return []
    if not isinstance(axis, int) or (repeats := _repeats(graph, axis)) is None:
        return []
    outer = dict(zip((x.name for x in graph.inputs[3:]), loop.inputs[3:], strict=True))
    x = _split_into_entries(match, outer.get(repeats.entries, ""), axis=axis)
    counts = _split_into_entries(match, outer.get(repeats.counts, ""), axis=0)
    if x is None or counts is None:
        return []
    inputs, settings = (x, counts, match["count"]), {"axis": axis, "sizes": repeats.sizes}
    return [Node("RepeatInterleave", inputs, (output,), attributes=settings, domain=INTERNAL)]


def _repeats(graph: Graph, axis: int) -> _Repeats | None:
    if len(graph.outputs) != 2 or not (match := match_in(graph, body, graph.outputs[1].name)):
        return None
    iteration, _, sequence = (x.name for x in graph.inputs[:3])
    names = ("new_axis", "before", "after", "shape")
    arrays = [array for x in names if (array := match.constant(match[x])) is not None]
    if len(arrays) < len(names):
        return None
    new_axis, before, after, sizes = (array.ravel().tolist() for array in arrays)
    unchanged = [-1 if size == 0 else size for size in sizes]
    is_repeat = (
        (match["iteration"], match["sequence"]) == (iteration, sequence)
        and _is_true(match, graph.outputs[0].name)
        and _is_ones(match, match["ones"])
        and len(match.index.producers[graph.outputs[1].name].inputs) == 2
        and len(match.node("times").inputs) == 3
        and not match.node("joined").attributes.get("allowzero")
        and new_axis == [axis + 1]
        and 0 <= axis < len(sizes)
        and (before, sizes[axis], after) == ([*unchanged[:axis], 1], -1, unchanged[axis + 1 :])
        # A 0 in Reshape copies the size at its own index, which the new axis has shifted.
        and 0 not in sizes[axis:]
    )
    return _Repeats(match["entries"], match["counts"], sizes) if is_repeat else None


def _is_true(match: Match, name: str) -> bool:
    array = match.constant(name)
    return array is not None and array.size == 1 and bool(array.item())


def _is_ones(match: Match, name: str) -> bool:
    node = match.index.producers.get(name)
    array = (
        node.attributes.get("value")
        if node and node.op_type == "ConstantOfShape"
        else match.constant(name)
    )
    return array is not None and np.ndim(array) == 1 and bool(np.all(array == 1))


def _split_into_entries(match: Match, name: str, *, axis: int) -> str | None:
    """Returns the tensor that a sequence is cut from, if that is one entry of an axis at a time."""
    node = match.index.producers.get(name)
    if node is None or (node.domain, node.op_type, len(node.inputs)) != ("", "SplitToSequence", 2):
        return None
    is_by_entry = node.attributes.get("axis", 0) == axis and _is_ones(match, node.inputs[1])
    return node.inputs[0] if is_by_entry else None
