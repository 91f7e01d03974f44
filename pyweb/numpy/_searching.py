"""Sorting and searching, and the functions whose result has a size that the values decide."""

from typing import Any, NamedTuple

import pyweb.numpy as xp
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library import sort as sorting
from pyweb.library.indexing import unravelled
from pyweb.library.scan import cumulative
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._errors import ArrayTypeError, ArrayValueError
from pyweb.numpy._operation import axis_of, flat_or_along, operation, operations, size_of
from pyweb.numpy._tracing import current_trace, promoted, tensor_of


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    return sorting.argsort(x.move(axis, -1), descending=descending).move(-1, axis)


@operation
def argsort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Returns the indices that sort an axis. The sort is always stable, and NaN is largest."""
    return _order(*flat_or_along(tensor_of(x), axis), descending).cast(dtypes.INT64)


@operation
def sort(
    x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Sorts an axis. NaN is largest."""
    tensor, axis = flat_or_along(tensor_of(x), axis)
    return f.take_along(tensor, _order(tensor, axis, descending), axis, clamped=True)


@operations
def top_k(x: ArrayLike, k: Any, /, axis: int = -1, *, largest: bool = True) -> list[Tensor]:
    """Returns the `k` largest or smallest elements of an axis, sorted, and their indices."""
    tensor = tensor_of(x)
    axis = axis_of(tensor, axis)
    if not 0 <= size_of(k) <= tensor.shape[axis]:
        raise OperandError(f"axis {axis} of {tensor} does not have {k} elements to choose")
    values, indices = sorting.top_k(tensor.move(axis, -1), size_of(k), largest=largest)
    return [values.move(-1, axis), indices.move(-1, axis).cast(dtypes.INT64)]


def _ranks(x: Tensor) -> Tensor:
    return x.cast(dtypes.UINT8) if x.dtype is dtypes.BOOL else sorting.ranked(x)


@operation
def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None
) -> Tensor:
    """Returns where each element of `x2` would be inserted into the ascending vector `x1`."""
    keys, queries = map(_ranks, promoted(x1, x2))
    if keys.rank != 1 or side not in ("left", "right"):
        raise OperandError(f'it takes a vector and "left" or "right", not {keys} and {side!r}')
    if sorter is not None:
        keys = f.gather(keys, tensor_of(sorter, dtypes.INT64))
    flat = queries.reshape(queries.size)
    if side == "right":
        counts = sorting.count_at_most(keys, flat)
    else:  # inverting the bits reverses the order
        counts = keys.size - sorting.count_at_most(~keys.flip(0), ~flat)
    return counts.reshape(*queries.shape).cast(dtypes.INT64)


@operation
def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Returns whether each element of `x1` occurs in `x2`."""
    queries, keys = promoted(x1, x2)
    if keys.is_empty:
        return f.full(queries.shape, invert, dtypes.BOOL)
    keys, flat = keys.reshape(keys.size), queries.reshape(queries.size)
    keys = f.gather(keys, sorting.argsort(keys), clamped=True)
    nearest = f.gather(keys, sorting.count_at_most(_ranks(keys), _ranks(flat)) - 1, clamped=True)
    found = f.eq(nearest, flat).reshape(*queries.shape)
    return ~found if invert else found


def require_values(what: str) -> None:
    if current_trace():
        raise ArrayTypeError(
            f"{what} has a size that the values decide, so it cannot be traced. Keep the shape"
            " with xp.where, or do this outside the jitted function."
        )


@operations
def _nonzero(x: ArrayLike, count: Size) -> list[Tensor]:
    mask = tensor_of(x, dtypes.BOOL)
    totals = cumulative("add", mask.reshape(mask.size).cast(dtypes.INT32), 0)
    flat = sorting.count_at_most(totals, f.iota(count, live=True))
    return [index.cast(dtypes.INT64) for index in unravelled(flat, mask.shape)]


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """Returns the indices of the elements that are not zero, as an array for each axis."""
    x = xp.asarray(x)
    require_values("nonzero, or indexing by a mask,")
    if not x.ndim:
        raise ArrayValueError("nonzero: the array has no axes.")
    return _nonzero(x, int(xp.count_nonzero(x)))


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


@operations
def _runs(x: ArrayLike) -> list[Tensor]:
    """Sorts the elements. Returns them, their order, and where a run of equal ones starts."""
    flat, _ = flat_or_along(tensor_of(x), None)
    order, indices = sorting.argsort(flat), f.iota(flat.size, live=True)
    values = f.gather(flat, order, clamped=True)
    starts = ~f.eq(values, f.gather(values, indices - 1, clamped=True)) | f.eq(indices, 0)
    return [values, order.cast(dtypes.INT64), starts]


def _sorted_runs(x: ArrayLike) -> tuple[Array, ...]:
    require_values("unique")
    return _runs(x)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """Returns the distinct values in ascending order. No NaN equals another."""
    values, order, is_start = _sorted_runs(x)
    (starts,) = nonzero(is_start)
    inverse = (is_start.cumsum() - 1)[argsort(order)].reshape(x.shape)
    return UniqueAll(values[starts], order[starts], inverse, xp.diff(starts, append=values.size))


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    values, _, is_start = _sorted_runs(x)
    (starts,) = nonzero(is_start)
    return UniqueCounts(values[starts], xp.diff(starts, append=values.size))


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Array:
    values, _, is_start = _sorted_runs(x)
    return values[is_start]
