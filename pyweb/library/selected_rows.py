"""Computes `data[mask] = f(x[mask])` as `where(mask, f(x), data)`, so that no count is read back.

`f` is traced on a hypothetical number of rows. If each row of its result depends only on that row
of the selection, and nothing depends on their number, it is rebuilt with a row for every element of
the mask. Rows that are not selected may then compute anything, but none may fail a check.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.affine import affine_form
from pyweb.ir.dims import Dim, Shape, Size, prod, same, same_shape
from pyweb.ir.origins import current_origin
from pyweb.ir.tensor import Tensor, make, replaced, set_origin
from pyweb.ir.traversal import walk
from pyweb.library.indexing import unravelled

_WIDEST = 32  # how many times as large as the result any tensor may be, since all rows are computed


class NotRowwise(Exception):
    """The selected rows must be found and counted."""


@dataclass(frozen=True, eq=False)
class Selection(p.Primitive):
    """Stands for the coordinates [count, rank] of a mask's true elements. It is never compiled.

    With an `entry`, it stands for those of the mask expanded along these further axes.
    """

    mask: Tensor
    count: Dim
    entry: Shape
    origin: int  # of the node that made the count

    def follows(self, x: Tensor) -> bool:
        """Returns whether a tensor cannot depend on the selection, since it was there before."""
        return x.is_constant or (x.origin is not None and x.origin < self.origin)

    @property
    def is_foldable(self) -> bool:
        return False

    def tensor(self) -> Tensor:
        shape = self.count * prod(self.entry), self.mask.rank + len(self.entry)
        return Tensor(self, (), shape, dtypes.INT64)


def selection_of(mask: Tensor, count: Dim) -> Tensor:
    return Selection(mask, count, entry=(), origin=current_origin() or 0).tensor()


def spread_over_rows(indices: Tensor, expanded: Tensor) -> Tensor:
    """Returns the selection of a mask that has been unsqueezed and expanded, given its own."""
    selection = _as_selection(indices)
    mask = selection.mask
    source = expanded.inputs[0] if isinstance(expanded.op, p.Expand) else expanded
    ones = (1,) * (expanded.rank - mask.rank)
    if selection.entry or not same_shape(source.shape, mask.shape + ones) or expanded.is_empty:
        raise NotRowwise
    if expanded.shape[: mask.rank] != mask.shape:
        raise NotRowwise
    return replace(selection, entry=expanded.shape[mask.rank :]).tensor()


def _as_selection(indices: Tensor) -> Selection:
    """Returns the selection that a tensor is, however often it has been transposed."""
    order = list(range(indices.rank))
    while isinstance(indices.op, p.Permute):
        order, indices = [indices.op.order[axis] for axis in order], indices.inputs[0]
    if not isinstance(indices.op, Selection) or order != [0, 1]:
        raise NotRowwise
    return indices.op


def assigned(data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Returns `data` with `updates` written to the rows whose `indices` are a selection."""
    selection = _as_selection(indices)
    mask, entry = selection.mask, data.shape[selection.mask.rank :]
    if selection.entry:
        if selection.entry != entry or updates.shape != indices.shape[:1]:
            raise NotRowwise
        updates = updates.reshape(selection.count, *entry)
    if data.shape[: mask.rank] != mask.shape or updates.shape != (selection.count, *entry):
        raise NotRowwise
    rebuilt: dict[Tensor, Tensor] = {}  # what is not rowwise is left out
    for x in walk([updates], stop=selection.follows):
        with set_origin(x.origin), contextlib.suppress(NotRowwise):
            is_given = selection.follows(x)
            rebuilt[x] = x if is_given else _for_all_rows(x, selection, rebuilt, like=updates)
    (rows,) = _looked_up(rebuilt, [updates])
    return f.where(mask.reshape(*mask.shape, *[1] * len(entry)), rows.reshape(*data.shape), data)


def _looked_up(rebuilt: Mapping[Tensor, Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    if not all(x in rebuilt for x in tensors):
        raise NotRowwise
    return [rebuilt[x] for x in tensors]


def _row_axis(x: Tensor, count: Dim) -> int | None:
    """Returns the axis that has the rows. No other size may depend on their number."""
    axes = [axis for axis, size in enumerate(x.shape) if dims.depends_on(size, count)]
    stated = x.op.array.flat if isinstance(x.op, p.Sizes) else x.op.sizes
    if len(axes) > 1 or any(dims.depends_on(size, count) for size in stated):
        raise NotRowwise
    if axes and not same(x.shape[axes[0]], count):
        raise NotRowwise
    return axes[0] if axes else None


def _for_all_rows(
    x: Tensor, selection: Selection, rebuilt: Mapping[Tensor, Tensor], *, like: Tensor
) -> Tensor:
    """Returns a tensor with a row for each element of the mask, given its inputs in that form."""
    axis = _row_axis(x, selection.count)
    input_axes = [_row_axis(y, selection.count) for y in x.inputs]
    if axis is None:
        if _looked_up(rebuilt, x.inputs) != list(x.inputs):
            raise NotRowwise
        return x
    if dims.nominal(x.size) > _WIDEST * dims.nominal(like.size):
        raise NotRowwise
    shape = replaced(x.shape, axis, selection.mask.size)
    if isinstance(x.op, Selection) and not x.op.entry:
        coordinates = unravelled(f.iota(shape[0], live=True), selection.mask.shape)
        return f.stack(coordinates, 1).cast(dtypes.INT64)
    if isinstance(x.op, p.Gather) and input_axes[1] is not None:
        return _gathered(x, x.op, selection, rebuilt, axis=axis).reshape(*shape)
    if not _keeps_rows_apart(x, axis, input_axes):
        raise NotRowwise
    return make(x.op, _looked_up(rebuilt, x.inputs), shape, x.dtype)


def _keeps_rows_apart(x: Tensor, axis: int, input_axes: Sequence[int | None]) -> bool:
    """Returns whether each row of a primitive's result reads only that row of its inputs."""
    match x.op:
        case p.Elementwise() | p.Store() | p.Permute() | p.Expand() | p.Concat() | p.Gather():
            return True
        case p.Slice() if input_axes[0] == axis:
            return same(x.op.starts[axis], 0) and x.op.steps[axis] == 1
        case p.Reshape() if input_axes[0] is not None:
            return same(prod(x.inputs[0].shape[: input_axes[0]]), prod(x.shape[:axis]))
        case p.Reduce() | p.Normalize() | p.Softmax():
            return axis not in x.op.axes
        case p.Scan():
            return axis != x.op.axis
        case p.Argsort() | p.Search():
            return all(own == 0 for own in input_axes)
    return False


def _gathered(
    x: Tensor, op: p.Gather, selection: Selection, rebuilt: Mapping[Tensor, Tensor], *, axis: int
) -> Tensor:
    """Rebuilds a gather whose indices have the rows."""
    (data,), indices, mask = _looked_up(rebuilt, x.inputs[:1]), x.inputs[1:], selection.mask
    data_axis = _row_axis(x.inputs[0], selection.count)
    is_selecting = [_column(index, selection) for index in indices] == list(range(mask.rank))
    if is_selecting and data_axis is None and data.shape[: mask.rank] == mask.shape:
        return data
    shape, new = replaced(indices[0].shape, axis, mask.size), []
    is_selected = f.along(mask.reshape(mask.size), axis, len(shape))
    for position, index in enumerate(indices):
        if position != data_axis:
            (index,) = _looked_up(rebuilt, [index])
            new.append(index if op.clamped else f.where(is_selected, index, 0))
        elif _is_row_number(index, axis):
            new.append(f.along(f.iota(mask.size, live=True), axis, len(shape)).expand(*shape))
        else:
            raise NotRowwise
    return make(op, [data, *new], replaced(x.shape, axis, mask.size), x.dtype)


def _column(index: Tensor, selection: Selection) -> int | None:
    """Returns which of the selection's coordinates a tensor is, if any."""
    column: Size = 0
    if isinstance(index.op, p.Reshape):
        (index,) = index.inputs
    if not same_shape(index.shape, (selection.count, 1)):
        return None
    if isinstance(index.op, p.Slice) and same(index.op.starts[0], 0) and index.op.steps[0] == 1:
        column, (index,) = index.op.starts[1], index.inputs
    with contextlib.suppress(NotRowwise):
        if not _as_selection(index).entry and isinstance(column, int):
            return column
    return None


def _is_row_number(index: Tensor, axis: int) -> bool:
    form = affine_form(index)
    steps = replaced((0,) * index.rank, axis, 1)
    return form is not None and same(form.offset, 0) and same_shape(form.steps, steps)
