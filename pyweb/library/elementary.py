"""Scalar functions built from the primitive ones, in forms that neither cancel nor overflow."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyweb.ir import dtypes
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
    if x.dtype.is_float and isinstance(y.op, p.Constant) and y.rank == 0:
        exponent = y.dtype.decode(y.op.array).item()
        if exponent in (-1.5, -0.5, 0.5, 1.5):
            return _half_power(x, exponent)
    if y.dtype.is_float and not x.dtype.is_float:
        return apply("pow", x.cast(y.dtype), y).cast(x.dtype)
    return apply("pow", widened(x), y.cast(widened(x).dtype)).cast(x.dtype)


def sign(x: Tensor) -> Tensor:
    one = full((), 1, x.dtype)
    rest = apply("floor", x) if x.dtype.is_float else x  # a zero or NaN, with the slope 0
    return where(x > 0, one, where(x < 0, -one, rest))


@wide
def _half_power(x: Tensor, exponent: float) -> Tensor:
    """Returns x to ±0.5 or ±1.5 by a square root, which costs a fraction of a general power."""
    x = where(apply("eq", x, -math.inf), math.inf, x)
    root = apply("sqrt", x)
    if exponent > 0:
        return root if exponent == 0.5 else x * root
    return 1 / abs(root) if exponent == -0.5 else 1 / (x * root)


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, apply("ceil", x), apply("floor", x)) if x.dtype.is_float else x


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """Returns log(eᵃ + eᵇ). It selects by `where`, so that the slopes are right at a tie too."""
    top, gap = where(a > b, a, b), where(a > b, b - a, a - b)
    total = top + apply("log1p", apply("exp", gap))
    return where(abs(top) < math.inf, total, apply("max", a, b))


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """Rounds a quotient down, so that it agrees with the remainder "mod"."""
    x, y = widened(a), widened(b)
    rest = apply("fmod", x, y)
    is_too_high = (~apply("eq", rest, 0) & apply("xor", rest < 0, y < 0)).cast(x.dtype)
    if not x.dtype.is_float:
        return x / y - is_too_high
    whole = apply("round", (x - rest) / y) - is_too_high
    return where(apply("eq", y, 0), apply("floor", x / y), whole).cast(a.dtype)


def sign_bit(x: Tensor) -> Tensor:
    x = widened(x)
    return x.bitcast(dtypes.BY_NAME[f"int{x.dtype.bits}"]) < 0


def copy_sign(x: Tensor, sign: Tensor) -> Tensor:
    return where(sign_bit(sign), -abs(x), abs(x))


def next_after(x: Tensor, toward: Tensor) -> Tensor:
    """Returns the next float after `x` toward `toward`, by stepping its bits as an integer."""
    whole = dtypes.BY_NAME[f"int{x.dtype.bits}"]
    low, high = whole.extremes
    bits, goal = x.bitcast(whole), toward.bitcast(whole)
    # Comparing bits, since a GPU may take a subnormal float for zero.
    here, there = (where(y < 0, -(y & high), y) for y in (bits, goal))
    step = where(apply("eq", here < there, bits >= 0), bits + 1, bits - 1)
    step = where(apply("eq", here, 0), (goal & low) + 1, step)
    moved = where(apply("eq", here, there), goal, step).bitcast(x.dtype)
    return where(apply("isnan", x) | apply("isnan", toward), math.nan, moved)


@wide
def hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = apply("max", abs(a), abs(b)), apply("min", abs(a), abs(b))
    ratio = small / where(large > 0, large, 1)
    is_infinite = apply("eq", abs(a), math.inf) | apply("eq", abs(b), math.inf)
    return where(is_infinite, math.inf, large * apply("sqrt", 1 + ratio * ratio))


@wide
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Returns the angle of the point (x, y), from the arctangent of a ratio of at most 1."""
    one = full((), 1, x.dtype)
    up, right = copy_sign(one, y), copy_sign(one, x)
    at_infinity = apply("eq", abs(x), math.inf) & apply("eq", abs(y), math.inf)
    y = where(at_infinity, up, y)
    x = where(at_infinity | (apply("eq", x, 0) & apply("eq", y, 0)), right, x)
    is_steep = abs(y) > abs(x)
    angle = apply("atan", where(is_steep, x, y) / where(is_steep, y, x))
    return where(
        is_steep, up * (math.pi / 2) - angle, where(right < 0, angle + up * math.pi, angle)
    )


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
