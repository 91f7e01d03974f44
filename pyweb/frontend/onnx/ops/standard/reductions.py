"""Reductions, and the position of an extreme."""

import functools
import math
from collections.abc import Callable, Sequence

from pyweb.frontend.onnx.ops.context import known_ints
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import along, iota, mean, reduce, where, widened
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.norms import length_from
from pyweb.library.sort import index_of_extreme

Fold = Callable[[Tensor, list[int]], Tensor]


def _squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in axes))


def _reduction(name: str) -> Callable[[Fold], Fold]:
    """Returns a decorator that registers `fold(x, axes)` as the operator `name`.

    The fold keeps its axes at size one, and sees no float narrower than float32. The attributes
    that all reductions share are handled here.
    """

    def register(fold: Fold) -> Fold:
        @op(name)
        def reduction(
            x: Tensor,
            axes: Tensor | Sequence[int] = (),
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            chosen = [x.axis(axis) for axis in known_ints(axes)]
            if not chosen and not noop_with_empty_axes:
                chosen = list(range(x.rank))
            folded = fold(widened(x), chosen).cast(x.dtype)
            return folded if keepdims else _squeeze(folded, chosen)

        return fold

    return register


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast(dtypes.FLOAT64)


_sum = _reduction("ReduceSum")(functools.partial(reduce, "add"))
_reduction("ReduceProd")(functools.partial(reduce, "mul"))
_reduction("ReduceMin")(functools.partial(reduce, "min"))
_reduction("ReduceMax")(functools.partial(reduce, "max"))


@_reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: list[int]) -> Tensor:
    """Returns the mean. That of no elements is zero, as in onnxruntime and for an empty bag."""
    return _sum(x, axes) if x.is_empty else mean(x, axes)


@_reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(abs(x), axes)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(x * x, axes)


@_reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: list[int]) -> Tensor:
    return length_from(reduce_sum_square(_as_float(x), axes))


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: list[int]) -> Tensor:
    return apply("log", _sum(_as_float(x), axes))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    top = reduce("max", _as_float(x), axes)
    shift = where(abs(top) < math.inf, top, 0)
    return reduce_log_sum(apply("exp", _as_float(x) - shift), axes) + shift


def arg_extreme(
    extreme: str, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    """Returns the int64 index of the "max" or "min" along an axis: ArgMax and ArgMin."""
    axis = x.axis(axis)
    found = index_of_extreme(extreme, x, axis, last=bool(select_last_index))
    return found if keepdims else _squeeze(found, [axis])


op("ArgMax")(functools.partial(arg_extreme, "max"))
op("ArgMin")(functools.partial(arg_extreme, "min"))


@op("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = x.axis(axis)
    indices = along(iota(x.shape[axis]).cast(dtypes.INT64), axis, x.rank)
    return apply("eq", indices, arg_extreme("max", x, axis=axis)).cast(x.dtype)


@op("Hardmax")
def hardmax_1(x: Tensor, *, axis: int = 1) -> Tensor:
    """Marks one maximum over the axis and all later ones, as opsets before 13 do."""
    axis = x.axis(axis)
    return hardmax(x.reshape(*x.shape[:axis], prod(x.shape[axis:]))).reshape(*x.shape)
