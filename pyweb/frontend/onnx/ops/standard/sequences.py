"""Sequences and optionals.

A sequence has one of three forms while it is traced. `Items` lists its tensors, so no tensor is
copied. `Slices` is a tensor that was split, and `OpenItems` one that a loop carries or reads;
the length of both may be symbolic. An operator with no rule for those two lists their items.
"""

from typing import Any

from pyweb.frontend.onnx.ops.context import Body, known, known_size, known_sizes, on_sequence
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod
from pyweb.ir.ops import along, concat, iota, stack, take, where
from pyweb.ir.tensor import OperandError, Tensor, as_tensor, sizes
from pyweb.ir.values import Items, Nothing, OpenItems, Slices, Value
from pyweb.library.sort import count_at_most

AnySequence = Items | Slices | OpenItems


def _listed(sequence: AnySequence) -> Items:
    """Returns a sequence's items. A different length then gets a different plan."""
    if isinstance(sequence, OpenItems):
        return Items(on_sequence("list", sequence)[0])
    return sequence.items() if isinstance(sequence, Slices) else sequence


def _length(sequence: AnySequence) -> Size:
    return len(sequence) if isinstance(sequence, Items) else sequence.length


def _from_the_front(index: Size, length: Size, *, last: Size) -> Size:
    if last < 0 or not -length <= index <= last:
        raise OperandError(f"a sequence of {length} has no position {index}")
    return index + length if index < 0 else index


def _index_in(items: Items, position: Tensor | None, *, last: int) -> int:
    """Returns a position counted from the front. `last` is the highest, and the default."""
    index = last if position is None else int(known(position).item())
    return int(_from_the_front(index, len(items), last=last))


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Items:
    return Items()


@op("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> Items:
    return Items(tensors)


@op("SequenceLength")
def sequence_length(sequence: AnySequence) -> Tensor:
    return as_tensor(_length(sequence), dtypes.INT64)


@op("SequenceAt")
def sequence_at(sequence: AnySequence, position: Tensor) -> Any:
    if isinstance(sequence, OpenItems):
        return on_sequence("at", sequence, position.reshape())[0]
    if isinstance(sequence, Slices):
        length = sequence.length
        return sequence.item(_from_the_front(known_size(position), length, last=length - 1))
    return sequence[_index_in(sequence, position, last=len(sequence) - 1)]


@op("SequenceInsert")
def sequence_insert(
    sequence: AnySequence, x: Tensor, position: Tensor | None = None
) -> AnySequence:
    if isinstance(sequence, OpenItems) and (
        position is None or known_size(position) == sequence.length
    ):
        return sequence.with_appended(x)
    items = _listed(sequence)
    index = _index_in(items, position, last=len(items))
    return Items([*items[:index], x, *items[index:]])


@op("SequenceErase")
def sequence_erase(sequence: AnySequence, position: Tensor | None = None) -> Items:
    items = _listed(sequence)
    index = _index_in(items, position, last=len(items) - 1)
    return Items([*items[:index], *items[index + 1 :]])


@op("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    axis = x.axis(axis)
    total = x.shape[axis]
    if split is None:
        return Slices(x, axis=axis, step=1, keepdims=bool(keepdims))
    # PyTorch spells equal parts as ConstantOfShape, whose length may be symbolic.
    is_repeated = isinstance(split.op, p.Expand) and split.inputs[0].size == 1
    if is_repeated or split.rank == 0:
        step = int(known_size(split.inputs[0] if is_repeated else split))
        if step > 0 and (split.rank == 0 or split.size * step == total):
            return Slices(x, axis=axis, step=step, keepdims=True)
    counts = known_sizes(split)
    if sum(counts) != total or any(count < 0 for count in counts):
        raise OperandError(f"axis {axis} of {x} cannot be split into {counts}")
    return Items(x.narrow(axis, sum(counts[:i]), count) for i, count in enumerate(counts))


@op("ConcatFromSequence")
def concat_from_sequence(sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, OpenItems):
        packed = on_sequence("pack", sequence, sizes([axis]), sizes([new_axis]))
        return _unpacked(*packed, axis=axis)
    if isinstance(sequence, Slices) and not sequence.keepdims and sequence.length > 0:
        return _rejoined(sequence, axis=axis, new_axis=bool(new_axis))
    items = _listed(sequence)
    if not items:
        raise OperandError("the sequence is empty")
    return stack(items, axis) if new_axis else concat(items, axis)


def _rejoined(entries: Slices, *, axis: int, new_axis: bool) -> Tensor:
    """Joins the entries of a tensor's axis, whatever their number, as a view of that tensor."""
    axis = entries.item(0).axis(axis, extra=new_axis)
    stacked = entries.tensor.move(entries.axis, axis)
    before, joined, after = (
        stacked.shape[:axis],
        stacked.shape[axis:][:2],
        stacked.shape[axis + 2 :],
    )
    return stacked if new_axis else stacked.reshape(*before, prod(joined), *after)


def _unpacked(
    elements: Tensor, starts: Tensor, ends: Tensor, shape: Tensor, *, axis: int
) -> Tensor:
    """Joins items along an axis. Each lies in `elements` from its start, and reaches to its end."""
    whole = tuple(known_sizes(shape))
    if elements.is_empty:
        return elements.reshape(*whole)
    axis %= len(whole)
    outer, inner = prod(whole[:axis]), prod(whole[axis + 1 :])
    position = iota(whole[axis], live=True)
    item = count_at_most(ends, position)
    begin = where(item > 0, take(ends, item - 1, 0, clamped=True), 0)
    length = take(ends, item, 0, clamped=True) - begin
    row = along(iota(outer, live=True), 0, 2) * length + (position - begin)
    first = take(starts, item, 0, clamped=True) + row * inner
    index = first.unsqueeze(2) + iota(inner, live=True)
    return take(elements, index, 0, clamped=True).reshape(*whole)


@op("SequenceMap", outputs=None, keeps_types=True)
def sequence_map(first: AnySequence, *others: AnySequence | Tensor, body: Body) -> list[Items]:
    items = _listed(first)
    columns = [[x] * len(items) if isinstance(x, Tensor) else _listed(x) for x in others]
    rows = [body(*row) for row in zip(items, *columns, strict=True)]
    return [Items(row[index] for row in rows) for index in range(len(body.graph.outputs))]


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
