"""Sequences and optionals. They are Python values while tracing, so no tensor is copied."""

from typing import Any

from pyweb.frontend.ops.context import Body, known, known_sizes
from pyweb.frontend.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir.dims import minimum
from pyweb.ir.function import Items, Nothing, Value
from pyweb.ir.functions import concat, stack
from pyweb.ir.tensor import OperandError, Tensor, as_tensor


def _index_in(items: Items, position: Tensor | None, end: int) -> int:
    """Returns a position counted from the front.

    `end` is the highest valid one, and the default.
    """
    place = end if position is None else int(known(position).item())
    if not -len(items) <= place <= end or end < 0:
        raise OperandError(f"a sequence of {len(items)} has no position {place}")
    return place + len(items) if place < 0 else place


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Items:
    return Items()


@op("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> Items:
    return Items(tensors)


@op("SequenceLength")
def sequence_length(items: Items) -> Tensor:
    return as_tensor(len(items), dtypes.INT64)


@op("SequenceAt")
def sequence_at(items: Items, position: Tensor) -> Any:
    return items[_index_in(items, position, len(items) - 1)]


@op("SequenceInsert")
def sequence_insert(items: Items, x: Tensor, position: Tensor | None = None) -> Items:
    place = _index_in(items, position, len(items))
    return Items([*items[:place], x, *items[place:]])


@op("SequenceErase")
def sequence_erase(items: Items, position: Tensor | None = None) -> Items:
    place = _index_in(items, position, len(items) - 1)
    return Items([*items[:place], *items[place + 1 :]])


@op("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    axis = x.axis(axis)
    total = x.shape[axis]
    if split is None:
        return Items(x.narrow(axis, i, 1) if keepdims else x.entry(axis, i) for i in range(total))
    counts = known_sizes(split)
    if split.rank == 0 and counts[0] > 0:
        parts = range(-(-total // counts[0]))
        counts = [minimum(counts[0], total - i * counts[0]) for i in parts]
    if sum(counts) != total or any(count < 0 for count in counts):
        raise OperandError(f"axis {axis} of {x} cannot be split into {counts}")
    return Items(x.narrow(axis, sum(counts[:i]), count) for i, count in enumerate(counts))


@op("ConcatFromSequence")
def concat_from_sequence(items: Items, *, axis: int, new_axis: int = 0) -> Tensor:
    if not items:
        raise OperandError("the sequence is empty")
    return stack(items, axis) if new_axis else concat(items, axis)


@op("SequenceMap", outputs=None)
def sequence_map(first: Items, *others: Items | Tensor, body: Body) -> list[Items]:
    columns = [x if isinstance(x, Items) else [x] * len(first) for x in others]
    rows = [body(*row) for row in zip(first, *columns, strict=True)]
    return [Items(row[place] for row in rows) for place in range(len(body.graph.outputs))]


@op("Optional")
def optional(x: Value | None = None, *, type: object = None) -> Value:
    return Nothing() if x is None else x


@op("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Tensor:
    return as_tensor(not isinstance(x, Nothing | None), dtypes.BOOL)


@op("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if isinstance(x, Nothing):
        raise OperandError("the optional has no value")
    return x
