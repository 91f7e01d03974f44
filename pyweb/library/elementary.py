"""Scalar functions built from the primitive ones, in forms that neither cancel nor overflow."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyweb.ir import primitives as p
from pyweb.ir.ops import full, where, widened
from pyweb.ir.tensor import Tensor, apply

F = TypeVar("F", bound=Callable[..., Any])

_HUGE = 1e9  # beyond it x² + 1 is x² in every type


def wide(function: F) -> F:
    """Makes a function compute in float32, and round once, to the type of its first input."""

    @functools.wraps(function)
    def widely(*inputs: Any, **attributes: Any) -> Tensor:
        result = function(
            *(widened(x) if isinstance(x, Tensor) else x for x in inputs), **attributes
        )
        assert isinstance(result, Tensor)
        return result.cast(inputs[0].dtype)

    return cast(F, widely)


def power(x: Tensor, y: Tensor) -> Tensor:
    # A small whole exponent becomes a product, which is exact and cheaper.
    if isinstance(y.op, p.Constant) and y.rank == 0 and y.dtype.decode(y.op.array) in (1, 2, 3):
        return functools.reduce(Tensor.__mul__, [x] * int(y.dtype.decode(y.op.array)))
    if y.dtype.is_float and not x.dtype.is_float:
        return apply("pow", x.cast(y.dtype), y).cast(x.dtype)
    return apply("pow", widened(x), y.cast(widened(x).dtype)).cast(x.dtype)


def sign(x: Tensor) -> Tensor:
    one = full((), 1, x.dtype)
    rest = apply("floor", x) if x.dtype.is_float else x  # a zero or NaN, with the slope 0
    return where(x > 0, one, where(x < 0, -one, rest))


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, apply("ceil", x), apply("floor", x)) if x.dtype.is_float else x


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    top = apply("max", a, b)
    return where(abs(top) < math.inf, top + apply("log1p", apply("exp", -abs(a - b))), top)


def _with_sign_of(x: Tensor, magnitude: Tensor) -> Tensor:
    return where(x < 0, -magnitude, where(x > 0, magnitude, x))


@wide
def tan(x: Tensor) -> Tensor:
    return apply("sin", x) / apply("cos", x)


@wide
def asin(x: Tensor) -> Tensor:
    return 2 * apply("atan", x / (1 + apply("sqrt", (1 - x) * (1 + x))))


@wide
def acos(x: Tensor) -> Tensor:
    return 2 * apply("atan", apply("sqrt", (1 - x) / (1 + x)))


@wide
def cosh(x: Tensor) -> Tensor:
    root = apply("exp", abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


@wide
def sinh(x: Tensor) -> Tensor:
    return apply("tanh", x) * cosh(x)


@wide
def asinh(x: Tensor) -> Tensor:
    near = apply("log1p", abs(x) + x * x / (1 + apply("sqrt", 1 + x * x)))
    return _with_sign_of(x, where(abs(x) < _HUGE, near, apply("log", abs(x)) + math.log(2)))


@wide
def acosh(x: Tensor) -> Tensor:
    near = apply("log1p", (x - 1) + apply("sqrt", x - 1) * apply("sqrt", x + 1))
    return where(x < _HUGE, near, apply("log", x) + math.log(2))


@wide
def atanh(x: Tensor) -> Tensor:
    return (apply("log1p", x) - apply("log1p", -x)) / 2
