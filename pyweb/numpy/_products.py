"""Matrix products, and sums of products over any axes."""

import re
from collections.abc import Callable
from typing import Any

import pyweb.numpy as xp
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library import einsum as summation
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._operation import axes_of, axis_of, operation
from pyweb.numpy._tracing import promoted

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


def _product(function: Callable[..., Tensor], *operands: ArrayLike) -> Tensor:
    """Applies a sum of products to promoted operands. For bools it is an `or` of `and`s."""
    tensors = promoted(*operands)
    if tensors[0].dtype is dtypes.BOOL:
        return function(*(x.cast(dtypes.FLOAT32) for x in tensors)).cast(dtypes.BOOL)
    return function(*tensors)


@operation
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    return _product(f.matmul, x1, x2)


def _contracted(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    if not isinstance(axes, list | tuple):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = axes_of(a, axes[0]), axes_of(b, axes[1])
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise OperandError(f"the axes {left} of {a} do not match the axes {right} of {b}")
    a = a.permute(*(axis for axis in range(a.rank) if axis not in left), *left)
    b = b.permute(*right, *(axis for axis in range(b.rank) if axis not in right))
    rows, columns = a.shape[: a.rank - len(left)], b.shape[len(right) :]
    a = a.reshape(prod(rows), prod(a.shape[len(rows) :]))
    b = b.reshape(prod(b.shape[: len(right)]), prod(columns))
    return f.matmul(a, b).reshape(*rows, *columns)


@operation
def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: Any = 2) -> Tensor:
    """Sums products over two lists of axes, or over the last of `x1` and the first of `x2`."""
    return _product(lambda a, b: _contracted(a, b, axes), x1, x2)


@operation
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """Returns the dot products along an axis. The other axes broadcast."""

    def dots(a: Tensor, b: Tensor) -> Tensor:
        a, b = a.move(axis_of(a, axis), -1), b.move(axis_of(b, axis), -1)
        if a.shape[-1] != b.shape[-1]:
            raise OperandError(f"{a} and {b} differ along axis {axis}")
        sums = f.reduce("add", f.widened(a) * f.widened(b), [-1])
        return sums.reshape(*sums.shape[:-1]).cast(a.dtype)

    return _product(dots, x1, x2)


@operation
def dot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Sums products over the last axis of `a` and the last but one of `b`, as NumPy's does."""

    def dots(a: Tensor, b: Tensor) -> Tensor:
        return _contracted(a, b, (-1, -min(b.rank, 2))) if a.rank and b.rank else a * b

    return _product(dots, a, b)


def outer(a: ArrayLike, b: ArrayLike, /) -> Array:
    return xp.reshape(a, (-1, 1)) * xp.ravel(b)


def trace(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return xp.sum(xp.diagonal(x, offset, axis1, axis2), axis=-1)


@operation
def einsum(subscripts: str, /, *operands: ArrayLike, optimize: Any = False) -> Tensor:
    """Contracts the operands from left to right, whatever `optimize` says."""
    equation = subscripts.replace(" ", "")
    terms, _, output = equation.partition("->")
    labels = output.replace(".", "")
    if not _EQUATION.fullmatch(equation) or terms.count(",") + 1 != len(operands):
        raise OperandError(f"{subscripts!r} is no equation for {len(operands)} operands")
    if len(set(labels)) < len(labels) or not set(labels) <= set(terms):
        raise OperandError(f"the output of {subscripts!r} repeats a label, or has an unknown one")

    def contracted(*tensors: Tensor) -> Tensor:
        for term, x in zip(terms.split(","), tensors, strict=True):
            head, _, tail = term.partition("...")
            axes = [*enumerate(head), *enumerate(tail, -len(tail))]
            if len(axes) <= x.rank and any(
                a == b and x.shape[i] != x.shape[j] for i, a in axes for j, b in axes
            ):
                raise OperandError(f"a label of {term!r} stands for two sizes of {x}")
        return summation.einsum(equation, tensors)

    return _product(contracted, *operands)
