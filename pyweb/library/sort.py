"""Sorting, top-k and binary search, all along the last axis.

The `Argsort` and `Search` primitives take matrices; the functions here take any rank. The sort is
stable, which settles ties in top-k and lets a sort by several keys be a sort by each in turn.
"""

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod
from pyweb.ir.functions import full, take, take_along
from pyweb.ir.tensor import Tensor, make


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
    last = x.rank - 1
    indices = argsort(x, descending=largest).narrow(last, 0, k)
    return take_along(x, indices, last, clamped=True), indices


def count_at_most(keys: Tensor, queries: Tensor) -> Tensor:
    """Returns, for each query [..., m], how many of the ascending keys [..., n] do not exceed it.

    This is NumPy's `searchsorted` with `side="right"`, row by row, as int32.
    """
    if keys.is_empty:
        return full(queries.shape, 0, dtypes.INT32)
    keys, rows = _as_matrix(keys), _as_matrix(queries)
    counts = make(p.Search(), [keys, rows], shape=rows.shape, dtype=dtypes.INT32)
    return counts.reshape(*queries.shape)
