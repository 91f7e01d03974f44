"""ATen's operators that read or write at indices."""

from collections.abc import Sequence
from typing import Any

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch.table import (
    at_least_1d,
    aten,
    converted,
    from_the_front,
    pullback,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
from pyweb.ir.tensor import Tensor
from pyweb.library.indexing import picked
from pyweb.library.scatter import scatter

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _checked(index: Tensor, size: Size) -> Tensor:
    """Returns an index as int32, counted from the front. One that is out of range fails the run."""
    return f.gather(f.iota(size, live=True), index)


@aten("embedding")
def embedding(table: Tensor, index: Tensor, *for_the_gradient: Any) -> Tensor:
    return f.gather(table, from_the_front(index, table.shape[0]))


@aten("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    whole = at_least_1d(x)
    axis = whole.axis(dim)
    y = f.take(whole, from_the_front(at_least_1d(index), whole.shape[axis]), axis)
    return y if x.rank else y.reshape()


@aten("gather")
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if index.is_empty:
        return f.full(index.shape, 0, x.dtype)
    x = at_least_1d(x)
    positions = from_the_front(at_least_1d(index), x.shape[dim])
    return f.take_along(x, positions, x.axis(dim)).reshape(*index.shape)


def _scattered(x: Tensor, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Writes to the elements at these flat indices."""
    if reduction != "none":
        x, updates = f.widened(x), f.widened(updates)
    rows, count = x.reshape(x.size, 1), positions.size
    written = scatter(
        rows, positions.reshape(count), updates.reshape(count, 1), reduction=reduction
    )
    return written.reshape(*x.shape)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduction: str) -> Tensor:
    if index.is_empty:
        return x
    whole, index = at_least_1d(x), at_least_1d(index)
    updates = converted(source, x.dtype)
    updates = at_least_1d(updates) if isinstance(source, Tensor) else updates.expand(*index.shape)
    positions = f.full((), 0, dtypes.INT32)
    for axis, (size, count) in enumerate(zip(whole.shape, index.shape, strict=True)):
        updates, own = updates.narrow(axis, 0, count), f.iota(count, live=True)
        if axis == whole.axis(dim):
            positions = positions * size + _checked(from_the_front(index, size), size)
        else:
            positions = positions * size + f.along(own, axis, index.rank)
    return _scattered(x, positions, updates, reduction)


@aten("scatter.src scatter.value")
def scatter_(x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    return _scatter(x, dim, index, source, "none")


@aten("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, dim, index, source, "add")


@aten("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise UnsupportedError(f"it reduces by {reduce}")
    if not include_self:
        x = _scatter(x, dim, index, f.identity_of(_REDUCTIONS[reduce], x.dtype), "none")
    return _scatter(x, dim, index, source, _REDUCTIONS[reduce])


def _by_axis(indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(x.dtype not in (dtypes.INT32, dtypes.INT64) for x in given.values()):
        raise UnsupportedError("it indexes by a mask")
    return given


@aten("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return picked(x, _by_axis(indices))


@aten("_unsafe_index_put")
def unchecked_index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    shape = index(x, indices).shape
    values = values.reshape(*values.shape[max(values.rank - len(shape), 0) :]).expand(*shape)
    if accumulate and x.dtype.is_float:
        return f.widened(x) + f.widened(pullback(lambda y: index(y, indices), [x], values)[0])
    positions = index(f.iota(prod(x.shape), live=True).reshape(*x.shape), indices)
    return _scattered(x, positions, values.cast(x.dtype), "add" if accumulate else "none")


@aten("index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    *skipped, mask = indices
    is_masked = mask is not None and mask.dtype is dtypes.BOOL and all(y is None for y in skipped)
    if mask is not None and is_masked and values.rank == 0 and not accumulate:
        mask = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank - len(skipped)))
        return f.where(mask, values.cast(x.dtype), x)
    checked = {axis: _checked(y, x.shape[axis]) for axis, y in _by_axis(indices).items()}
    return unchecked_index_put(x, list(map(checked.get, range(len(indices)))), values, accumulate)
