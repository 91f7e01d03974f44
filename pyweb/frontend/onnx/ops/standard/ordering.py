"""Operators that scan, sort or select."""

import functools

from pyweb.frontend.onnx.ops.context import known, known_size, settled
from pyweb.frontend.onnx.ops.registry import op, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import minimum
from pyweb.ir.ops import (
    concat,
    eq,
    iota,
    reduce,
    stack,
    take,
)
from pyweb.ir.tensor import OperandError, Tensor, apply, sizes
from pyweb.library.elementary import log_add_exp
from pyweb.library.indexing import unravelled
from pyweb.library.scan import by_gathers, cumulative, scan
from pyweb.library.sort import argsort, count_at_most, lexsort, top_k


def _cumulative(
    function: str, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Implements CumSum and CumProd, whose `function` is "add" or "mul"."""
    own_axis = x.axis(known(axis).item())
    return cumulative(function, x, own_axis, exclusive=bool(exclusive), reverse=bool(reverse))


op("CumSum")(functools.partial(_cumulative, "add"))
op("CumProd")(functools.partial(_cumulative, "mul"))


@op("LogCumSumExp")
@wide
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return by_gathers(log_add_exp, x, x.axis(axis))


@op("TopK", outputs=2)
def top_k_(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    rows, count = x.move(axis, -1), known_size(k)
    if not 0 <= count <= rows.shape[-1]:
        raise OperandError(f"axis {axis} of {x} does not have {count} elements to choose")
    values, indices = top_k(rows, count, largest=bool(largest))
    return [values.move(-1, axis), indices.move(-1, axis).cast(dtypes.INT64)]


def true_indices(mask: Tensor, *kept: Tensor) -> list[Tensor]:
    """Returns the indices at which a vector is true, its running count of trues, and `kept`.

    The trace ends here, because the number of indices decides a shape. Only that number is read
    back. The `kept` tensors are computed on the way, so that the next trace need not repeat them.
    """
    counts = scan("add", mask.cast(dtypes.INT32), 0)
    if mask.is_empty:
        return [counts, counts, *kept]
    total, counts, *others = settled(counts.entry(0, mask.size - 1), counts, *kept)
    found = minimum(known_size(total), mask.size)  # this bound saves plans for larger counts
    return [count_at_most(counts, iota(found, live=True)), counts, *others]


def truth_of(x: Tensor) -> Tensor:
    """Returns which elements NonZero finds. A scalar counts as a vector."""
    truth = ~eq(x, "") if x.dtype is dtypes.STRING else x.cast(dtypes.BOOL)  # type: ignore[arg-type]
    return truth.reshape(*x.shape or (1,))


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    truth = truth_of(x)
    found, _ = true_indices(truth.reshape(x.size))
    return stack(unravelled(found, truth.shape), 0).cast(dtypes.INT64)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    found, _ = true_indices(condition.reshape(condition.size))
    return take(x.reshape(x.size), found, 0) if axis is None else take(x, found, x.axis(axis))


def _take_rows(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index, 0, clamped=True)


@op("Unique", outputs=4)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    """Sorts the slices, and takes the first of each run of equal ones."""
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    count = x.shape[axis]
    if count == 0:
        nothing = sizes([])
        return [x, nothing, nothing, nothing]
    rows = x.move(axis, 0).reshape(count, x.size // count)
    indices = iota(count, live=True)
    order = lexsort(rows, indices)
    this, previous = _take_rows(rows, order), _take_rows(rows, _take_rows(order, indices - 1))
    differs = ~eq(this, previous)
    if x.dtype.is_float:
        differs &= ~(apply("isnan", this) & apply("isnan", previous))
    starts_a_run = reduce("max", differs, [1]).reshape(count) | eq(indices, 0)
    starts, runs_so_far, order = true_indices(starts_a_run, order)
    first, inverse = _take_rows(order, starts), _take_rows(runs_so_far - 1, argsort(order))
    ends = concat([starts, sizes([count], dtypes.INT32)], 0).narrow(0, 1, starts.size)
    counts = ends - starts
    if not sorted:
        by_appearance = argsort(first)
        first, counts = _take_rows(first, by_appearance), _take_rows(counts, by_appearance)
        inverse = _take_rows(argsort(by_appearance), inverse)
    values = take(x, first, axis, clamped=True)
    return [values, *(y.cast(dtypes.INT64) for y in (first, inverse, counts))]
