"""Keeps sizes symbolic through float arithmetic, such as an exporter's `ceil(length / 4)`.

A float is tracked as a fraction of symbolic sizes, under a guard that they are small enough for the
float to hold exactly. One inexact division is allowed just before rounding to a whole number:
within that bound, its error is too small to change the rounded result.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size
from pyweb.ir.dtypes import Array

if TYPE_CHECKING:
    from pyweb.ir.tensor import Tensor

_PRECISION = {dtypes.FLOAT16: 11, dtypes.FLOAT32: 24, dtypes.FLOAT64: 53}
_DEEPEST, _LARGEST = 12, 64  # limits on the graph's depth, and on a tensor's elements
_FOLLOWED = ("cast", "add", "sub", "mul", "div", "neg", "min", "max", "floor", "ceil")


@dataclass(frozen=True, eq=False)
class _Number:
    numerator: Size
    denominator: Size = 1  # positive
    is_rounded: bool = False  # whether the float is only an approximation of this fraction


class _NotFollowed(Exception):
    pass


def whole_numbers(x: Tensor, *, truncate: bool) -> Array | None:
    """Returns the elements of a float tensor as sizes, if they are made of sizes and constants.

    Without `truncate`, they must be whole already.
    """
    if not _is_made_of_sizes(x, _DEEPEST):
        return None
    try:
        numbers = _numbers(x)
    except _NotFollowed:
        return None
    if not truncate and not all(dims.same(n.denominator, 1) for n in numbers.flat):
        return None
    return np.asarray(np.frompyfunc(_truncated, 1, 1)(numbers), object)


def _is_made_of_sizes(x: Tensor, depth: int) -> bool:
    if not dims.is_static(x.shape) or x.size > _LARGEST:
        return False
    if isinstance(x.op, p.Sizes | p.Constant):
        return x.dtype in (*_PRECISION, dtypes.INT32, dtypes.INT64)
    is_arithmetic = isinstance(x.op, p.Elementwise) and x.op.function in _FOLLOWED
    if (
        not depth
        or x.dtype not in _PRECISION
        or not (is_arithmetic or isinstance(x.op, p.View | p.Concat))
    ):
        return False
    return all(_is_made_of_sizes(y, depth - 1) for y in x.inputs)


def _numbers(x: Tensor) -> Array:
    op = x.op
    if isinstance(op, p.Sizes | p.Constant):
        return np.asarray(np.frompyfunc(_number, 1, 1)(op.array.astype(object)), object)
    inputs = list(map(_numbers, x.inputs))
    if not isinstance(op, p.Elementwise):
        return np.asarray(op.evaluate(tuple(map(int, x.shape)), *inputs), object)

    def element(*operands: _Number) -> _Number:
        result, limit = _apply(op.function, *operands), 2 ** _PRECISION[x.dtype]
        if not (-limit < result.numerator < limit and result.denominator < limit):
            raise _NotFollowed
        return result

    return np.asarray(np.frompyfunc(element, len(inputs), 1)(*inputs), object)


def _number(value: Size | float) -> _Number:
    if not isinstance(value, float):
        return _Number(value)
    if not np.isfinite(value):
        raise _NotFollowed
    return _Number(*Fraction(value).as_integer_ratio())


def _apply(function: str, a: _Number, b: _Number | None = None) -> _Number:
    if function == "floor":
        return _Number(a.numerator // a.denominator)
    if function == "ceil":
        return _Number(dims.ceil_div(a.numerator, a.denominator))
    if a.is_rounded or (b and b.is_rounded):
        raise _NotFollowed
    if b is None:
        return _Number(-a.numerator, a.denominator) if function == "neg" else a
    if function == "mul":
        return _Number(a.numerator * b.numerator, a.denominator * b.denominator)
    left, right = a.numerator * b.denominator, b.numerator * a.denominator
    if function == "div":
        if right <= 0:
            raise _NotFollowed
        is_exact = isinstance(right, int) and right.bit_count() == 1
        return _Number(left, right, is_rounded=not is_exact)
    combined = {"add": lambda: left + right, "sub": lambda: left - right}.get(function)
    extreme = dims.minimum if function == "min" else dims.maximum
    return _Number(combined() if combined else extreme(left, right), a.denominator * b.denominator)


def _truncated(number: _Number) -> Size:
    if dims.same(number.denominator, 1) or number.numerator >= 0:
        return number.numerator // number.denominator
    return -(-number.numerator // number.denominator)
