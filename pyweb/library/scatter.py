"""Scatter, computed as a gather.

The updates are sorted by target, and each row of the result finds its own by binary search. Those
that share a target are then neighbours, and a segmented scan reduces them. This needs no atomics,
so it serves every type, and sums come out the same in every run.
"""

from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.ops import eq, gather, iota, take, where
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.scan import scan
from pyweb.library.sort import argsort, count_at_most


def checked_index(index: Tensor, size: Size) -> Tensor:
    """Returns an index as int32, counted from the front. One that is out of range fails the run."""
    return gather(iota(size), index)


def scatter(data: Tensor, targets: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """Returns `data` [R, W] with `updates` [U, W] written to the rows that int32 `targets` name.

    With the reduction "none", the last update of a row wins. With "add", "mul", "min", "max" or
    "mean", the row's old value and all its updates are reduced. A mean of integers rounds down.
    """
    if updates.is_empty:
        return data
    order = argsort(targets)
    keys = take(targets, order, 0, clamped=True)
    rows = iota(data.shape[0], live=not targets.is_constant)
    end = count_at_most(keys, rows)  # where each row's run of sorted updates ends
    is_updated = eq(take(keys, end - 1, 0, clamped=True), rows).unsqueeze(1)
    if reduction == "none":
        last = take(order, end - 1, 0, clamped=True)
        return where(is_updated, take(updates, last, 0, clamped=True), data)

    function = "add" if reduction == "mean" else reduction
    if data.dtype is dtypes.BOOL:
        function = "or" if function in ("add", "max") else "and"
    running = {"or": "max", "and": "min"}.get(function, function)
    totals = scan(running, take(updates, order, 0, clamped=True), 0, keys=keys)
    result = apply(function, data, take(totals, end - 1, 0, clamped=True))
    if reduction == "mean":
        count = (end - count_at_most(keys, rows - 1) + 1).cast(data.dtype).unsqueeze(1)
        if not data.dtype.is_float:  # integer division alone would round toward zero
            result = result - result % count
        result = result / count
    return where(is_updated, result, data)
