"""Operators that scan, sort or select."""

import functools
import math

from pyweb.frontend.ops.context import known, known_size, settled
from pyweb.frontend.ops.registry import op, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.functions import (
    concat,
    eq,
    identity_of,
    iota,
    pad,
    reduce,
    stack,
    take,
    take_along,
    where,
    widened,
)
from pyweb.ir.tensor import OperandError, Tensor, apply, sizes
from pyweb.library.ordering import argsort, count_at_most, cumulative


def _running(
    function: str, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    place = x.axis(known(axis).item())
    if x.is_empty:
        return x
    y = widened(x).flip(place) if reverse else widened(x)
    y = cumulative(y, place, functools.partial(apply, function))
    if exclusive:
        y = pad(y, place, 1, 0, identity_of(function, y.dtype)).narrow(place, 0, x.shape[place])
    return (y.flip(place) if reverse else y).cast(x.dtype)


op("CumSum")(functools.partial(_running, "add"))
op("CumProd")(functools.partial(_running, "mul"))


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    top = apply("max", a, b)
    return where(abs(top) < math.inf, top + apply("log1p", apply("exp", -abs(a - b))), top)


@op("LogCumSumExp")
@wide
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return cumulative(x, x.axis(axis), _log_add_exp)


@op("TopK", outputs=2)
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    rows, count = x.move(axis, -1), known_size(k)
    if not 0 <= count <= rows.shape[-1]:
        raise OperandError(f"axis {axis} of {x} does not have {count} elements to choose")
    order = argsort(rows, descending=bool(largest)).narrow(x.rank - 1, 0, count)
    values = take_along(rows, order, x.rank - 1, clamped=True)
    return [values.move(-1, axis), order.move(-1, axis).cast(dtypes.INT64)]


def places_of(mask: Tensor, *kept: Tensor) -> list[Tensor]:
    """Where a vector is true, then its running count, then `kept`. Only the count is read back."""
    counts = cumulative(mask.cast(dtypes.INT32), 0, Tensor.__add__)
    if mask.is_empty:
        return [counts, counts, *kept]
    total, counts, *others = settled(counts.entry(0, mask.size - 1), counts, *kept)
    return [count_at_most(counts, iota(known_size(total), live=True)), counts, *others]


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    truth = ~eq(x, "") if x.dtype is dtypes.STRING else x.cast(dtypes.BOOL)  # type: ignore[arg-type]
    found, _ = places_of(truth.reshape(x.size))
    shape = x.shape or (1,)
    rows = [found / prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    return stack(rows, 0).cast(dtypes.INT64)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    found, _ = places_of(condition.reshape(condition.size))
    return take(x.reshape(x.size), found, 0) if axis is None else take(x, found, x.axis(axis))


def _at(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index, 0, clamped=True)


@op("Unique", outputs=4)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    count = x.shape[axis]
    if count == 0:
        return [x, *[sizes([])] * 3]
    rows = x.move(axis, 0).reshape(count, x.size // count)
    places = order = iota(count, live=True)
    for column in reversed(range(rows.shape[1])):
        order = _at(order, argsort(_at(rows.entry(1, column), order)))
    this, previous = _at(rows, order), _at(rows, _at(order, places - 1))
    differs = ~eq(this, previous)
    if x.dtype.is_float:
        differs &= ~(apply("isnan", this) & apply("isnan", previous))
    starts, groups, order = places_of(
        reduce("max", differs, [1]).reshape(count) | eq(places, 0), order
    )
    first, inverse = _at(order, starts), _at(groups - 1, argsort(order))
    ends = concat([starts, sizes([count], dtypes.INT32)], 0).narrow(0, 1, starts.size)
    counts = ends - starts
    if not sorted:
        met = argsort(first)
        first, inverse, counts = _at(first, met), _at(argsort(met), inverse), _at(counts, met)
    return [
        take(x, first, axis, clamped=True),
        *(y.cast(dtypes.INT64) for y in (first, inverse, counts)),
    ]
