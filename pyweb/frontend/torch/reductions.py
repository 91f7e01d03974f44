"""ATen's products, and its operators along axes."""

from collections.abc import Callable, Sequence
from typing import Any

from pyweb.frontend.torch.table import (
    at_least_1d,
    aten,
    computed_in,
    converted,
    listed_axes,
    register,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import sort
from pyweb.library.scan import cumulative

Fold = Callable[[Tensor, list[int]], Tensor]


def _wide(x: Tensor, result: DType) -> Tensor:
    """Casts `x` to the type in which a sum or a product accumulates, to round only at the end."""
    return x.cast(result).cast(dtypes.INT64 if result is dtypes.BOOL else computed_in(result))


def _without(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    return x if keepdim else x.reshape(*(n for axis, n in enumerate(x.shape) if axis not in axes))


def _reduction(fold: Fold) -> Callable[..., Tensor]:
    def reduced(x: Tensor, dim: Any = None, keepdim: bool = False, *, result: DType) -> Tensor:
        axes = listed_axes(x, dim)
        return _without(fold(_wide(x, result), axes), axes, keepdim)

    return reduced


def _by(function: str) -> Fold:
    return lambda x, axes: f.reduce(function, x, axes)


def _along_an_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def applied(x: Tensor, dim: int, half_to_float: bool = False, *, result: DType) -> Tensor:
        rows = at_least_1d(_wide(x, result))
        return function(rows, rows.axis(dim)).reshape(*x.shape)

    return applied


def _index_of(extreme: str) -> Callable[..., Tensor]:
    def found(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        rows = x.reshape(x.size) if dim is None else at_least_1d(x)
        rows, axes = rows.cast(computed_in(x.dtype)), listed_axes(x, dim)
        index = sort.index_of_extreme(extreme, rows, rows.axis(dim or 0))
        kept = index.reshape(*(1 if axis in axes else n for axis, n in enumerate(x.shape)))
        return _without(kept, axes, keepdim)

    return found


def _with_index(extreme: str) -> Callable[..., list[Tensor]]:
    return lambda x, dim, keepdim=False: [
        _reduction(_by(extreme))(x, dim, keepdim, result=x.dtype),
        _index_of(extreme)(x, dim, keepdim),
    ]


register(
    {
        "sum sum.dim_IntList": _reduction(_by("add")),
        "prod prod.dim_int": _reduction(_by("mul")),
        "mean mean.dim": _reduction(f.mean),
        "amax max": _reduction(_by("max")),
        "amin min": _reduction(_by("min")),
        "max.dim": _with_index("max"),
        "min.dim": _with_index("min"),
        "argmax": _index_of("max"),
        "argmin": _index_of("min"),
        "cumsum": _along_an_axis(lambda x, axis: cumulative("add", x, axis)),
        "cumprod": _along_an_axis(lambda x, axis: cumulative("mul", x, axis)),
        "_softmax": _along_an_axis(lambda x, axis: f.softmax(x, [axis])),
        "_log_softmax": _along_an_axis(lambda x, axis: f.softmax(x, [axis], log=True)),
    }
)


@aten("any any.dim any.dims")
def any_(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    axes = [] if dim == [] or dim == () else listed_axes(x, dim)
    return _without(f.reduce("max", x.cast(dtypes.BOOL), axes), axes, keepdim)


@aten("mm bmm")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return f.matmul(f.widened(a), f.widened(b))


@aten("addmm")
def addmm(c: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    y, c = matmul(a, b), f.widened(c)
    y = y if alpha == 1 else y * converted(alpha, y.dtype)
    return y if beta == 0 else y + (c if beta == 1 else c * converted(beta, c.dtype))


@aten("topk")
def top_k(
    x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    if not x.rank:
        return [x, f.full((), 0, dtypes.INT64)]
    rows = x.cast(computed_in(x.dtype)).move(dim, -1)
    return [y.move(-1, dim) for y in sort.top_k(rows, k, largest=largest)]


@aten("sort sort.stable")
def sort_(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> list[Tensor]:
    return top_k(x, at_least_1d(x).shape[dim], dim, descending)


@aten("var_mean.correction")
def var_mean(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Tensor]:
    x, axes = f.widened(x), listed_axes(x, dim)
    mean, count = f.mean(x, axes), converted(prod(x.shape[axis] for axis in axes), x.dtype)
    freedom = apply("max", count - (1 if correction is None else correction), 0)
    variance = f.reduce("add", (x - mean) * (x - mean), axes) / freedom
    return [_without(y, axes, keepdim) for y in (variance, mean)]


@aten("var.correction")
def var(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    return var_mean(x, dim, correction=correction, keepdim=keepdim)[0]
