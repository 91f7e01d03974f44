"""Arithmetic, comparisons, logic and casts."""

import functools
import math

from pyweb.errors import UnsupportedError
from pyweb.ops.registry import one_of, op
from pyweb.tensor import dtypes
from pyweb.tensor import primitives as p
from pyweb.tensor.functions import full, where, widened
from pyweb.tensor.host import known
from pyweb.tensor.lazy import Operand, Tensor, apply


def _unary(name: str, function: str) -> None:
    op(name)(lambda x: apply(function, x))


def _binary(name: str, function: str) -> None:
    op(name)(lambda a, b: apply(function, a, b))


for _name in (
    *("Abs", "Neg", "Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Sigmoid", "Erf"),
    *("Floor", "Ceil", "Round", "IsNaN", "Not"),
):
    _unary(_name, _name.lower())
for _name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor"):
    _binary(_name, _name.lower())
for _name in ("And", "Or", "Xor"):
    _binary(f"Bitwise{_name}", _name.lower())
_unary("BitwiseNot", "not")
_binary("Equal", "eq")
_binary("Less", "lt")
_binary("LessOrEqual", "le")
op("Where")(where)


@op("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@op("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return apply("fmod" if fmod else "mod", a, b)


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if isinstance(y.op, p.Constant) and y.rank == 0 and y.op.array in (1, 2, 3):
        return functools.reduce(Tensor.__mul__, [x] * int(y.op.array))
    if y.dtype.is_float and not x.dtype.is_float:
        return apply("pow", x.cast(y.dtype), y).cast(x.dtype)
    return apply("pow", widened(x), y.cast(widened(x).dtype)).cast(x.dtype)


def _fold(function: str, first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: apply(function, a, b), others, first)


op("Min")(functools.partial(_fold, "min"))
op("Max")(functools.partial(_fold, "max"))
op("Sum")(functools.partial(_fold, "add"))


@op("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return (_fold("add", *map(widened, (first, *others))) / (1 + len(others))).cast(first.dtype)


@op("Clip")
def clip(x: Tensor, min: "Operand | None" = None, max: "Operand | None" = None) -> Tensor:
    for function, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = apply(function, x, bound.reshape() if isinstance(bound, Tensor) else bound)
    return x


@op("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@op("Sign")
def sign(x: Tensor) -> Tensor:
    one = full((), 1, x.dtype)
    return where(x > 0, one, where(x < 0, -one, x))


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    found = full(x.shape, False, dtypes.BOOL)
    for wanted, infinity in ((detect_negative, -math.inf), (detect_positive, math.inf)):
        if wanted:
            found = found | apply("eq", x, infinity)
    return found


@op("Tan")
def tan(x: Tensor) -> Tensor:
    return apply("sin", x) / apply("cos", x)


@op("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` apply to float8 alone."""
    dtype = dtypes.from_code(to)
    if (x.dtype is dtypes.STRING) != (dtype is dtypes.STRING):
        raise UnsupportedError(f"a cast from {x.dtype} to {dtype} is not supported")
    return x.cast(dtype)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype.code)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Dropout", since=7, outputs=2)
def dropout(
    x: Tensor, ratio: Operand = 0.5, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training_mode is not None:
        one_of("training_mode", bool(known(training_mode)), False)
    return [x, full(x.shape, True, dtypes.BOOL)]
