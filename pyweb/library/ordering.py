"""Scans, sorts and scatters, built from parallel passes over the primitives."""

from collections.abc import Callable

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod
from pyweb.ir.functions import along, eq, full, gather, iota, stored, take, where
from pyweb.ir.tensor import Tensor, apply, make

Combine = Callable[[Tensor, Tensor], Tensor]

_RADIX = 8


def cumulative(x: Tensor, axis: int, combine: Combine, keys: Tensor | None = None) -> Tensor:
    """An inclusive scan. Each pass makes every element stand for eight times as many.

    With `keys`, a vector in which equal values are neighbours, it starts anew at each new key.
    """
    size, reach = x.shape[axis], 1
    places = iota(size, live=not x.is_constant)
    while size > reach:
        total = x
        for distance in range(reach, reach * _RADIX, reach):
            if isinstance(size, int) and distance >= size:
                break
            joins = places >= distance
            if keys is not None:
                joins &= eq(take(keys, places - distance, 0, clamped=True), keys)
            earlier = take(x, places - distance, axis, clamped=True)
            total = where(along(joins, axis, x.rank), combine(earlier, total), total)
        x, reach = stored(total), reach * _RADIX
    return x


def argsort(x: Tensor, descending: bool = False) -> Tensor:
    """Along the last axis, as int32."""
    rows = x.cast(dtypes.UINT8) if x.dtype is dtypes.BOOL else x
    rows = rows.reshape(prod(x.shape[:-1]), x.shape[-1])
    return make(p.Argsort(descending), [rows], rows.shape, dtypes.INT32).reshape(*x.shape)


def count_at_most(keys: Tensor, queries: Tensor) -> Tensor:
    """For ascending keys [..., n], and queries [..., m]."""
    if keys.is_empty:
        return full(queries.shape, 0, dtypes.INT32)
    keys, rows = (x.reshape(prod(x.shape[:-1]), x.shape[-1]) for x in (keys, queries))
    return make(p.Search(), [keys, rows], rows.shape, dtypes.INT32).reshape(*queries.shape)


def coordinate(index: Tensor, size: Size) -> Tensor:
    """An index counted from the front, as int32. One that is out of range is an error."""
    return gather(iota(size), index)


def scatter(data: Tensor, targets: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """Rows of updates [U, W] go to the rows of data [R, W] that the int32 targets [U] name.

    The updates are sorted by target, and each row of the result looks for its own. That needs no
    atomics, so it serves every type, and sums come out the same in every run.
    """
    if updates.is_empty:
        return data
    order = argsort(targets)
    keys = take(targets, order, 0, clamped=True)
    rows = iota(data.shape[0], live=not targets.is_constant)
    end = count_at_most(keys, rows)
    hit = eq(take(keys, end - 1, 0, clamped=True), rows).unsqueeze(1)
    if reduction == "none":
        last = take(order, end - 1, 0, clamped=True)
        return where(hit, take(updates, last, 0, clamped=True), data)
    function = "add" if reduction == "mean" else reduction
    if data.dtype is dtypes.BOOL:
        function = "or" if function in ("add", "max") else "and"

    def combine(a: Tensor, b: Tensor) -> Tensor:
        return apply(function, a, b)

    totals = cumulative(take(updates, order, 0, clamped=True), 0, combine, keys)
    result = combine(data, take(totals, end - 1, 0, clamped=True))
    if reduction == "mean":
        count = (end - count_at_most(keys, rows - 1) + 1).cast(data.dtype).unsqueeze(1)
        result = (result if data.dtype.is_float else result - result % count) / count
    return where(hit, result, data)
