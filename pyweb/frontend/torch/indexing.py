"""ATen's operators that read or write at indices."""

from collections.abc import Sequence
from typing import Any

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch.table import (
    OPERATORS,
    aten,
    op,
    pullback,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import Tensor
from pyweb.library.indexing import picked

OPERATORS |= {
    "embedding": lambda table, at, *_: f.gather(table, at),
    "index_select": lambda x, axis, at: f.take(x, at, x.axis(axis)),
    "gather": lambda x, axis, at, **_: op.GatherElements(x, at, axis=axis),
    "scatter": lambda x, axis, at, source: _scatter(x, axis, at, source, "none"),
    "scatter_add": lambda x, axis, at, source: _scatter(x, axis, at, source, "add"),
}


def _scatter(x: Tensor, axis: int, at: Tensor, source: Any, reduction: str) -> Any:
    if not isinstance(source, Tensor):
        source = f.full(at.shape, source, x.dtype)
    for own, size in enumerate(at.shape):
        source = source.narrow(own, 0, size)
    return op.ScatterElements(x, at, source, axis=axis, reduction=reduction)


@aten("index", "_unsafe_index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: at for axis, at in enumerate(indices) if at is not None}
    if any(at.dtype is dtypes.BOOL for at in given.values()):
        raise UnsupportedError("indexing by a mask is not supported")
    return picked(x, given)


@aten("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is dtypes.BOOL and values.rank == 0:
        return f.where(
            mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank)),
            x + values if accumulate else values,
            x,
        )
    shape = index(x, indices).shape
    if accumulate and x.dtype.is_float:
        return x + pullback(lambda y: index(y, indices), [x], values.expand(*shape))[0]
    places = index(f.iota(x.size, live=True).reshape(*x.shape), indices).reshape(prod(shape))
    updates = values.expand(*shape).reshape(prod(shape))
    return _scatter(x.reshape(x.size), 0, places, updates, "add" if accumulate else "none").reshape(
        *x.shape
    )
