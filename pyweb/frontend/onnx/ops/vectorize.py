"""Computes all iterations of a loop at once, if they are independent and slice by data.

PyTorch's exporters write EmbeddingBag so: each iteration slices one bag's rows by its offsets, and
reduces them. Run as it stands, every slice would wait for the GPU. Here a value that differs
between iterations gets a leading axis for them, a slice is padded to the longest one and masked,
and a branch becomes a selection. Only the longest slice's length is read back.

A body with any other kind of node is declined, and runs as a loop.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb.frontend.onnx.graph import Graph, Node, ValueInfo
from pyweb.frontend.onnx.ops.context import Body, known_ints, known_size, settled
from pyweb.frontend.onnx.ops.registry import NEWEST_OPSET
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, maximum, minimum, same
from pyweb.ir.ops import along, clip, full, iota, reduce, where
from pyweb.ir.tensor import OperandError, Tensor, apply, as_tensor, sizes
from pyweb.ir.values import Items, Slices, Value

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater", "Identity"}
_CASTS = {"Cast", "CastLike"}
_RESHAPES = {"Reshape", "Squeeze", "Unsqueeze"}
_PADDING = {"ReduceSum": 0.0, "ReduceMean": 0.0, "ReduceMax": -math.inf, "ReduceMin": math.inf}
_OTHERS = {"Constant", "Gather", "If", "SequenceInsert", "Slice"}
_KNOWN = _ELEMENTWISE | _CASTS | _RESHAPES | _OTHERS | set(_PADDING)


class _Declined(Exception):
    """The iterations cannot be computed at once."""


@dataclass(frozen=True, eq=False)
class _Batch:
    """A value for all iterations, along the first axis. With `offset`, it is iteration + offset."""

    tensor: Tensor
    offset: Size | None = None


@dataclass(frozen=True, eq=False)
class _Ragged:
    """A value whose first axis has a different length in each iteration, of at most `limit`.

    `rows` gives it as [iterations, width, ...]. Rows beyond a length hold anything.
    """

    lengths: Tensor  # int32 [iterations]
    limit: Size
    rows: Callable[[Size], Tensor]


def vectorized(
    body: Body, count: Tensor | None, condition: Tensor, states: Sequence[Value]
) -> list[Any] | None:
    """Returns a loop's last states and its stacked outputs, or None if it must run as a loop."""
    kinds = {None if x.domain else x.op_type for x in body.graph.all_nodes()}
    if not (kinds <= _KNOWN and "Slice" in kinds and _is_true(condition)):
        return None
    try:
        return _run(body, count, condition, states)
    except (_Declined, OperandError):
        return None


def _run(
    body: Body, count: Tensor | None, condition: Tensor, states: Sequence[Value]
) -> list[Value]:
    """Builds the vectorized loop.

    Its states must be empty sequences, or a `while` loop's counter.
    """
    graph = body.graph
    values = _constants(graph)
    given = [condition, *states, *body.captured]
    values |= zip((x.name for x in graph.inputs[1:]), given, strict=True)
    counters = [index for index, x in enumerate(states) if not (isinstance(x, Items) and not x)]
    if counters and count is None:
        length, first = _counted(graph, counters, values)
        name = graph.inputs[2 + counters[0]].name
        values[name] = _numbers(length, first, like=values[name])
    elif not counters and count is not None:
        length = known_size(count)
    else:
        raise _Declined
    if length < 1:
        raise _Declined
    values[graph.inputs[0].name] = _numbers(length, 0, like=as_tensor(0, dtypes.INT64))
    going, *results = _Vectorizer(length).evaluate(graph, values)
    if not counters and not _is_true(going):
        raise _Declined
    last: list[Value] = []
    for index, x in enumerate(results[: len(states)]):
        if index in counters:
            last.append(x.tensor.entry(0, length - 1))
        elif isinstance(x, tuple) and x[0] is states[index]:
            last.append(Slices(_stacked(x[1], length), axis=0, step=1, keepdims=False))
        else:
            raise _Declined
    return [*last, *(_stacked(x, length) for x in results[len(states) :])]


def _counted(graph: Graph, counters: list[int], values: dict[str, Any]) -> tuple[Size, Size]:
    """Returns the trip count of `do counter += 1 while counter < limit`, and the first counter."""
    producers = {x.outputs[0]: x for x in graph.nodes}
    counter, successor = graph.inputs[2 + counters[0]].name, graph.outputs[1 + counters[0]].name
    less, add = producers.get(graph.outputs[0].name), producers.get(successor)
    if len(counters) > 1 or not (less and add):
        raise _Declined
    if [(x.op_type, x.inputs[:1]) for x in (less, add)] != [
        ("Less", (successor,)),
        ("Add", (counter,)),
    ]:
        raise _Declined
    cast = producers.get(add.inputs[1])
    step = values.get(cast.inputs[0] if cast and cast.op_type == "CastLike" else add.inputs[1])
    first, limit = values[counter], values.get(less.inputs[1])
    is_integer = isinstance(first, Tensor) and first.dtype.is_integer and first.rank == 0
    if not (is_integer and _scalar(step) == 1 and isinstance(limit, Tensor) and limit is not first):
        raise _Declined
    start = known_size(first)
    return maximum(known_size(limit) - start, 1), start


class _Vectorizer:
    """Builds a body's nodes for `length` iterations."""

    def __init__(self, length: Size) -> None:
        self._length = length
        self._branches = 0  # how many arms enclose the current node
        self._ranges: dict[tuple[Any, Any], list[tuple[Size, Tensor, Tensor]]] = defaultdict(list)

    def evaluate(self, graph: Graph, values: dict[str, Any]) -> list[Any]:
        """Returns a graph's outputs. An insertion is a pair of the sequence and the item."""
        for node in graph.nodes:
            inputs = [values[name] if name else None for name in node.inputs]
            values |= zip(node.outputs, self._node(node, inputs), strict=False)
        return [values[x.name] for x in graph.outputs]

    def _node(self, node: Node, inputs: list[Any]) -> list[Any]:
        kind = node.op_type
        if kind == "If":
            return self._selected(node, *inputs)
        if kind == "SequenceInsert" and len(inputs) == 2:
            return [tuple(inputs)]
        if kind == "CastLike" and isinstance(inputs[1], _Batch):
            inputs = [inputs[0], full((), 0, inputs[1].tensor.dtype)]
        if not all(isinstance(x, Tensor | _Batch | _Ragged | None) for x in inputs):
            raise _Declined
        # Neither an arm that is not taken nor the padding of a slice may fail.
        if kind == "Gather" and self._branches:
            raise _Declined
        if kind == "Div" and not _sample(inputs[0]).dtype.is_float:
            raise _Declined
        if all(map(_is_invariant, inputs)):
            return [_emit(node, *inputs)]
        if kind in _ELEMENTWISE | _CASTS:
            return [_elementwise(node, inputs)]
        x, *others = inputs
        if kind == "Slice" and isinstance(x, Tensor):
            return [self._sliced(node, x, *others)]
        if kind == "Gather" and isinstance(x, Tensor) and not node.attributes.get("axis"):
            return [_gathered(node, x, *others)]
        if kind in _RESHAPES and all(map(_is_invariant, others)):
            return [_reshaped(node, x, others)]
        if kind in _PADDING and isinstance(x, _Ragged) and all(map(_is_invariant, others)):
            return [_reduced(node, x, *others)]
        raise _Declined

    def _selected(self, node: Node, condition: Any, *captured: Any) -> list[Any]:
        """Computes both arms of a branch, and selects between them in each iteration."""
        self._branches += 1
        arms = []
        for name in ("then_branch", "else_branch"):
            arm = node.subgraphs[name]
            given = dict(zip((x.name for x in arm.inputs), captured, strict=True))
            arms.append(self.evaluate(arm, _constants(arm) | given))
        self._branches -= 1
        flags = _stacked(condition, self._length).reshape(self._length)

        def select(a: Tensor, b: Tensor) -> Tensor:
            if a.shape != b.shape:
                raise _Declined
            return _emit(_renamed(node, "Where"), along(flags, 0, a.rank), a, b)

        def merged(a: Any, b: Any) -> _Batch | _Ragged:
            if not (isinstance(a, _Ragged) and isinstance(b, _Ragged)):
                return _Batch(select(_stacked(a, self._length), _stacked(b, self._length)))
            lengths, limit = where(flags, a.lengths, b.lengths), maximum(a.limit, b.limit)
            return _Ragged(lengths, limit, lambda width: select(a.rows(width), b.rows(width)))

        return list(map(merged, *arms))

    def _sliced(
        self, node: Node, x: Tensor, start: Any, end: Any, axes: Any = None, steps: Any = None
    ) -> _Batch | _Ragged:
        """Returns a range of the first axis."""
        if any(y is not None and _scalar(y) != wanted for y, wanted in ((axes, 0), (steps, 1))):
            raise _Declined
        if x.is_empty or x.rank == 0:
            raise _Declined
        size = x.shape[0]

        def rows(firsts: Tensor, width: Size) -> Tensor:
            indices = apply("min", firsts.unsqueeze(1) + iota(width, live=True), size - 1)
            return _emit(_renamed(node, "Gather"), x, indices)

        firsts, lengths = self._range(start, end, size)
        low, high = (y.offset if isinstance(y, _Batch) else None for y in (start, end))
        if low is not None and high is not None and 0 <= low < high <= size - self._length + 1:
            return _Batch(rows(firsts, high - low))
        return _Ragged(lengths, size, lambda width: rows(firsts, width))

    def _range(self, start: Any, end: Any, size: Size) -> tuple[Tensor, Tensor]:
        """Returns each iteration's first index and length. Equal ranges give the same tensors."""
        for other, firsts, lengths in self._ranges[start, end]:
            if other == size:
                return firsts, lengths
        firsts, ends = (self._position(y, size) for y in (start, end))
        lengths = apply("max", ends - firsts, 0)
        self._ranges[start, end].append((size, firsts, lengths))
        return firsts, lengths

    def _position(self, bound: Any, size: Size) -> Tensor:
        index = _stacked(bound, self._length).reshape(self._length)
        return clip(where(index < 0, index + size, index), 0, size).cast(dtypes.INT32)


def _elementwise(node: Node, inputs: list[Any]) -> _Batch | _Ragged:
    if ragged := [x for x in inputs if isinstance(x, _Ragged)]:
        is_aligned = len(ragged) == len(inputs) or node.op_type in _CASTS
        if not is_aligned or len({(x.lengths, x.rows(1).rank) for x in ragged}) > 1:
            raise _Declined

        def rows(width: Size) -> Tensor:
            return _emit(node, *(x.rows(width) if x in ragged else x for x in inputs))

        return dataclasses.replace(ragged[0], rows=rows)
    rank = max(x.tensor.rank - 1 if isinstance(x, _Batch) else x.rank for x in inputs)

    def aligned(x: Tensor) -> Tensor:
        while x.rank <= rank:
            x = _emit(_renamed(node, "Unsqueeze"), x, sizes([1]))
        return x

    result = _emit(node, *(aligned(x.tensor) if isinstance(x, _Batch) else x for x in inputs))
    first, step = inputs[0], _scalar(inputs[-1])
    offset = first.offset if node.op_type == "Add" and isinstance(first, _Batch) else None
    if offset is not None and step is not None:
        return _Batch(result, offset=offset + step)
    return _Batch(result)


def _gathered(node: Node, table: Tensor, indices: _Batch | _Ragged) -> _Batch | _Ragged:
    if isinstance(indices, _Batch):
        return _Batch(_emit(node, table, indices.tensor))

    def rows(width: Size) -> Tensor:
        padded = indices.rows(width)
        return _emit(node, table, where(_is_within(indices, padded), padded, 0))

    return dataclasses.replace(indices, rows=rows)


def _reshaped(node: Node, x: _Batch | _Ragged, others: list[Any]) -> _Batch | _Ragged:
    def reshape(tensor: Tensor) -> Tensor:
        shape = _emit(node, full(tensor.shape[1:], 0, tensor.dtype), *others).shape
        whole = sizes([tensor.shape[0], *shape])
        return _emit(_renamed(node, "Reshape", allowzero=1), tensor, whole)

    if isinstance(x, _Batch):
        return dataclasses.replace(x, tensor=reshape(x.tensor))
    if node.op_type != "Unsqueeze" or min(_axes(node, *others), default=0) < 1:
        raise _Declined
    return dataclasses.replace(x, rows=lambda width: reshape(x.rows(width)))


def _reduced(node: Node, x: _Ragged, axes: Tensor | None = None) -> _Batch:
    if _axes(node, axes) != [0] or not x.rows(1).dtype.is_float:
        raise _Declined
    # It is read back even for a few fed offsets, since knowing those would take a plan for each.
    (longest,) = settled(apply("max", reduce("max", x.lengths, [0]), 1))
    rows = x.rows(minimum(known_size(longest), x.limit))
    padding = as_tensor(_PADDING[node.op_type], rows.dtype)
    rows = _emit(_renamed(node, "Where"), _is_within(x, rows), rows, padding)
    is_mean, keeps = node.op_type == "ReduceMean", node.attributes.get("keepdims", 1)
    fold = _renamed(node, "ReduceSum" if is_mean else node.op_type, keepdims=keeps)
    total = _emit(fold, rows, sizes([1]))
    if is_mean:
        counts = along(apply("max", x.lengths, 1), 0, total.rank).cast(total.dtype)
        total = _emit(_renamed(node, "Div"), total, counts)
    return _Batch(total)


def _axes(node: Node, axes: Tensor | None = None) -> list[int]:
    return known_ints(node.attributes.get("axes", ()) if axes is None else axes)


def _is_within(x: _Ragged, rows: Tensor) -> Tensor:
    return along(iota(rows.shape[1], live=True), 1, rows.rank) < along(x.lengths, 0, rows.rank)


def _numbers(length: Size, first: Size, *, like: Tensor) -> _Batch:
    return _Batch(iota(length, live=True).cast(like.dtype) + first, offset=first)


def _stacked(x: Any, length: Size) -> Tensor:
    if isinstance(x, Tensor):
        return x.unsqueeze(0).expand(length, *x.shape)
    if not isinstance(x, _Batch):
        raise _Declined
    return x.tensor


def _sample(x: Tensor | _Batch | _Ragged) -> Tensor:
    """Returns a tensor of a value's type."""
    return x.rows(1) if isinstance(x, _Ragged) else x.tensor if isinstance(x, _Batch) else x


def _is_invariant(x: Any) -> bool:
    return x is None or isinstance(x, Tensor)


def _scalar(x: Any) -> int | None:
    """Returns the value of a constant that is one integer or one bool."""
    if isinstance(x, Tensor) and isinstance(x.op, p.Constant) and same(x.size, 1):
        return int(x.op.array.item()) if x.op.array.dtype.kind in "biu" else None
    return None


def _is_true(x: Any) -> bool:
    return _scalar(x) == 1


def _constants(graph: Graph) -> dict[str, Any]:
    listing = Graph((), tuple(map(ValueInfo, graph.constants)), (), graph.constants)
    return dict(zip(graph.constants, Body(listing, ())(), strict=True))


def _renamed(node: Node, op_type: str, **attributes: Any) -> Node:
    """Returns a node of another operator, which messages still call by this one's name."""
    return Node(op_type, (), (), attributes, version=NEWEST_OPSET, replaces=node.originals)


def _emit(node: Node, *inputs: Tensor | None) -> Tensor:
    """Builds a node through the tracer, so that float16 is treated as it is in any other."""
    given = {str(index): x for index, x in enumerate(inputs) if x is not None}
    names = tuple("" if x is None else str(index) for index, x in enumerate(inputs))
    node = dataclasses.replace(node, inputs=names, outputs=("y",))
    graph = Graph(tuple(map(ValueInfo, given)), (ValueInfo("y"),), (node,), {})
    (result,) = Body(graph, ())(*given.values())
    assert isinstance(result, Tensor)
    return result
