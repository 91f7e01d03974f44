"""Reductions and cumulative functions."""

import builtins
import math
import operator
from typing import Any

from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, apply, replaced
from pyweb.library.scan import cumulative
from pyweb.library.sort import index_of_extreme
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._dtypes import DTypeLike, element_type
from pyweb.numpy._operation import Axes, axes_of, axis_of, flat_or_along, operation
from pyweb.numpy._tracing import floats, promoted, tensor_of


def _dropped(folded: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    kept = (size for axis, size in enumerate(folded.shape) if keepdims or axis not in axes)
    return folded.reshape(*kept)


def _fold(function: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = axes_of(x, axis)
    return _dropped(f.reduce(function, f.widened(x), axes).cast(x.dtype), axes, keepdims)


def _summable(x: ArrayLike, dtype: DTypeLike) -> Tensor:
    """Returns terms in the type of their sum. Without a `dtype`, integers have 64 bits."""
    tensor = tensor_of(x)
    if dtype is not None:
        return tensor.cast(element_type(dtype))
    if tensor.dtype.is_float:
        return tensor
    return tensor.cast(dtypes.UINT64 if tensor.dtype.kind == "uint" else dtypes.INT64)


@operation
def sum(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    terms = _summable(x, dtype)
    return _fold("max" if terms.dtype is dtypes.BOOL else "add", terms, axis, keepdims)


@operation
def prod(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    return _fold("mul", _summable(x, dtype), axis, keepdims)


def _extreme(function: str, x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    tensor = tensor_of(x)
    if builtins.any(tensor.shape[each] == 0 for each in axes_of(tensor, axis)):
        raise OperandError(f"{tensor} has no element to choose")
    return _fold(function, tensor, axis, keepdims)


@operation
def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme("max", x, axis, keepdims)


@operation
def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme("min", x, axis, keepdims)


@operation
def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _fold("min", tensor_of(x, dtypes.BOOL), axis, keepdims)


@operation
def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _fold("max", tensor_of(x, dtypes.BOOL), axis, keepdims)


@operation
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    ones = tensor_of(x, dtypes.BOOL).cast(dtypes.INT32)
    return _fold("add", ones, axis, keepdims).cast(dtypes.INT64)


def _averaged(x: ArrayLike, dtype: DTypeLike) -> Tensor:
    return floats(x if dtype is None else tensor_of(x, element_type(dtype)))[0]


@operation
def mean(
    x: ArrayLike, /, axis: Axes = None, *, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    tensor = _averaged(x, dtype)
    axes = axes_of(tensor, axis)
    return _dropped(f.mean(tensor, axes), axes, keepdims)


def _variance(x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    """Returns the variance in float32 at the least."""
    axes, x = axes_of(x, axis), f.widened(x)
    centred = x - f.mean(x, axes)
    count = tensor_of(dims.prod(x.shape[each] for each in axes), x.dtype)
    squares, freedom = f.reduce("add", centred * centred, axes), count - correction
    # A driver may fold a division by a constant zero to anything.
    undefined = f.where(squares > 0, f.full((), math.inf, x.dtype), math.nan)
    spread = f.where(freedom > 0, squares / freedom, undefined)
    return _dropped(spread, axes, keepdims)


@operation
def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    ddof: float = 0,
    dtype: DTypeLike = None,
) -> Tensor:
    """Returns the variance.

    It divides by the count minus `correction`, which NumPy calls `ddof`.
    """
    tensor = _averaged(x, dtype)
    return _variance(tensor, axis, correction or ddof, keepdims).cast(tensor.dtype)


@operation
def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    ddof: float = 0,
    dtype: DTypeLike = None,
) -> Tensor:
    """Returns the standard deviation, the square root of `var`."""
    tensor = _averaged(x, dtype)
    return apply("sqrt", _variance(tensor, axis, correction or ddof, keepdims)).cast(tensor.dtype)


def _index_of(extreme: str, x: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    tensor = tensor_of(x)
    rows, along = flat_or_along(tensor, axis)
    found = index_of_extreme(extreme, rows, along)
    if axis is None:
        found = found.reshape(*[1] * tensor.rank)
    return _dropped(found, axes_of(tensor, axis), keepdims)


@operation
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Returns the index of the first maximum, or of the first NaN."""
    return _index_of("max", x, axis, keepdims)


@operation
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Returns the index of the first minimum, or of the first NaN."""
    return _index_of("min", x, axis, keepdims)


def _running(function: str, x: Tensor, axis: int | None, include_initial: bool) -> Tensor:
    if axis is None and x.rank > 1:
        raise OperandError(f"{x} needs an axis")
    x, axis = flat_or_along(x, axis)
    totals = cumulative(function, x, axis)
    return f.pad(totals, axis, int(include_initial), 0, f.identity_of(function, x.dtype))


@operation
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    return _running("add", _summable(x, dtype), axis, include_initial)


@operation
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    return _running("mul", _summable(x, dtype), axis, include_initial)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """Does what `cumulative_sum` does. Without an axis, it flattens the array."""
    return cumulative_sum(x.ravel() if axis is None else x, axis=axis, dtype=dtype)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """Does what `cumulative_prod` does. Without an axis, it flattens the array."""
    return cumulative_prod(x.ravel() if axis is None else x, axis=axis, dtype=dtype)


@operation
def diff(
    x: ArrayLike, /, n: Any = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Tensor:
    """Returns the differences of neighbours, `n` times over."""
    tensor = tensor_of(x)
    axis = axis_of(tensor, axis)
    if n < 0:
        raise OperandError(f"the order {n} is negative")
    if n == 0:
        return tensor
    parts = promoted(*(part for part in (prepend, tensor, append) if part is not None))
    edge = replaced(tensor.shape, axis, 1)
    tensor = f.concat([part if part.rank else part.expand(*edge) for part in parts], axis)
    for _ in range(operator.index(n)):
        if tensor.shape[axis] > 0:
            later, earlier = (tensor.narrow(axis, i, tensor.shape[axis] - 1) for i in (1, 0))
            tensor = apply("xor" if tensor.dtype is dtypes.BOOL else "sub", later, earlier)
    return tensor
