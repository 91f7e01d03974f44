"""Sorting, top-k and binary search, all along the last axis.

The `Argsort` and `Search` primitives take matrices; the functions here take any rank. The sort is
stable, which settles ties in top-k and lets a sort by several keys be a sort by each in turn.
"""

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, prod
from pyweb.ir.ops import along, full, iota, reduce, take, take_along, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply, make

_BLOCKS = (256, 32, 4)  # the lengths of the blocks that top-k may cut a row into
_SHORT_ROW = 256  # up to here, the dispatches of three sorts cost more than the work of one


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


def argsort(x: Tensor, *, descending: bool = False) -> Tensor:
    """Returns the int32 indices that sort the last axis. Equal elements keep their order."""
    rows = _as_matrix(x.cast(dtypes.UINT8) if x.dtype is dtypes.BOOL else x)
    order = make(p.Argsort(descending), [rows], shape=rows.shape, dtype=dtypes.INT32)
    return order.reshape(*x.shape)


def lexsort(rows: Tensor, order: Tensor) -> Tensor:
    """Returns the row indices `order`, rearranged so that their rows ascend lexicographically."""
    for column in reversed(range(rows.shape[1])):
        keys = take(rows.entry(1, column), order, 0, clamped=True)
        order = take(order, argsort(keys), 0, clamped=True)
    return order


def top_k(x: Tensor, k: Size, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Returns the `k` largest or smallest elements of the last axis, and their int32 indices.

    The most extreme comes first. `k` must not exceed the length of the axis.
    """
    rows = _as_matrix(x)
    if block := _block_for(rows.shape[1], k):
        contenders = _contenders(rows, k, block, largest=largest)
        order = _first(take_along(rows, contenders, 1, clamped=True), k, largest=largest)
        indices = take_along(contenders, order, 1, clamped=True)
    else:
        indices = _first(rows, k, largest=largest)
    values = take_along(rows, indices, 1, clamped=True)
    return values.reshape(*x.shape[:-1], k), indices.reshape(*x.shape[:-1], k)


def _first(rows: Tensor, k: Size, *, largest: bool) -> Tensor:
    return argsort(ranked(rows), descending=largest).narrow(1, 0, k)


def _block_for(length: Size, k: Size) -> int | None:
    """Returns a block length near √(length / k), or None if sorting the whole row is as cheap."""
    if at_most_for_speed(length, _SHORT_ROW) or k == 0:
        return None
    for block in _BLOCKS:
        # The second comparison makes it a required guard that there are `k` whole blocks.
        if at_most_for_speed(k * block * max(block // 8, 4), length) and k * block <= length:
            return block
    return None


def _contenders(rows: Tensor, k: Size, block: int, *, largest: bool) -> Tensor:
    """Returns ascending indices for each row, which include its `k` most extreme elements.

    Those lie in the `k` blocks whose own extremes come first, or after the last whole block.
    """
    count, length = rows.shape
    blocks = length // block
    whole = ranked(rows.narrow(1, 0, blocks * block).reshape(count, blocks, block))
    extremes = reduce("max" if largest else "min", whole, [2]).reshape(count, blocks)
    chosen = _first(extremes, k, largest=largest)
    chosen = take_along(chosen, argsort(chosen), 1, clamped=True)
    slots = iota(k * block + length % block, live=not rows.is_constant)
    starts = where(slots < k * block, take(chosen, slots / block, 1, clamped=True), blocks) * block
    return starts + slots % block


def ranked(x: Tensor) -> Tensor:
    """Returns integer keys that sort as the elements do. NaN is largest, and -0 equals 0."""
    if not x.dtype.is_float:
        return x
    x = widened(x)
    bits = x.bitcast(dtypes.INT64 if x.dtype.bits == 64 else dtypes.INT32)
    largest = bits.dtype.extremes[1]
    magnitude = bits & largest
    return where(apply("isnan", x), largest, where(bits < 0, -magnitude, magnitude))


def count_at_most(keys: Tensor, queries: Tensor) -> Tensor:
    """Returns, for each query [..., m], how many of the ascending keys [..., n] do not exceed it.

    This is NumPy's `searchsorted` with `side="right"`, row by row, as int32.
    """
    if keys.is_empty:
        return full(queries.shape, 0, dtypes.INT32)
    keys, rows = _as_matrix(keys), _as_matrix(queries)
    counts = make(p.Search(), [keys, rows], shape=rows.shape, dtype=dtypes.INT32)
    return counts.reshape(*queries.shape)


def index_of_extreme(extreme: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """Returns the int64 index of the "max" or "min" along an axis, which is kept with size 1.

    As in NumPy, NaN is both the largest and the smallest value.
    """
    size = x.shape[axis]
    if size == 0:
        raise OperandError(f"axis {axis} of {x} has no element to choose")
    hits = apply("eq", x, reduce(extreme, x, [axis]))
    if x.dtype.is_float:
        hits = hits | apply("isnan", x)
    indices = where(hits, along(iota(size), axis, x.rank), -1 if last else size)
    return reduce("max" if last else "min", indices, [axis]).cast(dtypes.INT64)
