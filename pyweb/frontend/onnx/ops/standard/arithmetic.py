"""Arithmetic, comparisons and logic."""

import functools
import math

import numpy as np

from pyweb.frontend.onnx.ops.context import TRACER
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.ops import eq, full, where, widened
from pyweb.ir.primitives import Constant, Gather
from pyweb.ir.tensor import Tensor, TensorLike, apply, constant, make
from pyweb.library import elementary


def _register_unary(name: str, function: str) -> None:
    op(name)(lambda x: apply(function, x))


def _register_binary(name: str, function: str) -> None:
    op(name)(lambda a, b: apply(function, a, b))


for _name in (
    *("Abs", "Neg", "Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Sigmoid", "Erf"),
    *("Floor", "Ceil", "Round", "IsNaN", "Not", "Atan", "Expm1", "Log1p"),
):
    _register_unary(_name, _name.lower())
for _name in ("Add", "Sub", "Mul", "And", "Or", "Xor"):
    _register_binary(_name, _name.lower())
for _name in ("And", "Or", "Xor"):
    _register_binary(f"Bitwise{_name}", _name.lower())
_register_unary("BitwiseNot", "not")
_register_binary("Equal", "eq")
_register_binary("Less", "lt")
_register_binary("LessOrEqual", "le")
op("Where")(where)
op("Pow")(elementary.power)
op("Sign")(elementary.sign)


@op("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@op("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


def _checked_divisor(x: Tensor) -> Tensor:
    """Returns a divisor with a check that fails the run at an integer zero, as in onnxruntime."""
    if not x.dtype.is_integer:
        return x
    is_zero = eq(x, 0)
    if isinstance(is_zero.op, Constant) and not is_zero.op.array.any():
        return x
    # Only an index can fail a run, so a zero becomes one that is out of range.
    zeros, index = constant(np.zeros(2, x.dtype.numpy)), is_zero.cast(dtypes.INT32) * 2
    check = Gather(complaint="an integer is divided by zero")
    return x + make(check, [zeros, index], x.shape, x.dtype)


@op("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / _checked_divisor(b)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return apply("fmod" if fmod else "mod", a, _checked_divisor(b))


def _fold(function: str, first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: apply(function, a, b), others, first)


def _has_gradient(x: Tensor) -> bool:
    current = TRACER.get()
    return bool(current and current.is_differentiating) and x.dtype.is_float and not x.is_constant


def _extreme(function: str, a: Tensor, b: Tensor) -> Tensor:
    """Applies "min" or "max". At a tie with a constant the gradient is halved; Relu's is zero."""
    y = apply(function, a, b)
    if (a.is_constant or b.is_constant) and _has_gradient(y):
        return where(apply("eq", a, b), a / 2 + b / 2, y)
    return y


@op("Min")
def min_(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(functools.partial(_extreme, "min"), others, first)


@op("Max")
def max_(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(functools.partial(_extreme, "max"), others, first)


op("Sum")(functools.partial(_fold, "add"))


@op("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return (_fold("add", *map(widened, (first, *others))) / (1 + len(others))).cast(first.dtype)


@op("Clip")
def clip(x: Tensor, min: "TensorLike | None" = None, max: "TensorLike | None" = None) -> Tensor:
    for function, bound in (("max", min), ("min", max)):
        if bound is not None:
            y = apply(function, x, bound.reshape() if isinstance(bound, Tensor) else bound)
            # The gradient is 1 at a bound.
            x = where(apply("eq", x, y), x, y) if _has_gradient(y) else y
    return x


@op("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    found = full(x.shape, False, dtypes.BOOL)
    for wanted, infinity in ((detect_negative, -math.inf), (detect_positive, math.inf)):
        if wanted:
            found = found | apply("eq", x, infinity)
    return found


@op("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    one_of("direction", direction, "LEFT", "RIGHT")
    return apply("shl" if direction == "LEFT" else "shr", x, count)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x
