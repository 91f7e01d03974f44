"""ATen's elementwise operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

from pyweb.frontend.torch.table import (
    aten,
    common_type,
    computed_in,
    converted,
    operand,
    register,
    unless,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import activations, elementary

Function = Callable[..., Tensor]


def _arithmetic(function: Function, operands: int) -> Function:
    """Returns an operator whose first arguments are converted for the type of its result."""

    def operator(*given: Any, result: DType, **settings: Any) -> Tensor:
        converted = (operand(x, result) for x in given[:operands])
        return function(*converted, *given[operands:], **settings)

    return operator


def _comparison(function: Function) -> Function:
    def operator(a: Any, b: Any) -> Tensor:
        dtype = common_type(a, b)
        return function(*(converted(x, dtype).cast(computed_in(dtype)) for x in (a, b)))

    return operator


def _logical(function: str) -> Function:
    return lambda *operands: apply(function, *(x.cast(dtypes.BOOL) for x in operands))


def _bitwise(function: str) -> Function:
    return lambda *operands, result: apply(function, *(converted(x, result) for x in operands))


def _rounding(function: str) -> Function:
    return lambda x: apply(function, x) if x.dtype.is_float else x


def _divisor(b: Tensor) -> Tensor:
    """Returns a divisor. An integer that is zero fails the run, as it does in PyTorch."""
    is_known = isinstance(b.op, p.Constant | p.Sizes) and all(x != 0 for x in b.op.array.flat)
    return b if b.dtype.is_float or is_known else unless(f.eq(b, 0), b)


def _times(x: Tensor, factor: Any) -> Tensor:
    return x if isinstance(factor, int | float) and factor == 1 else x * converted(factor, x.dtype)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scale * f.where(x > 0, x, alpha * apply("expm1", x * input_scale))


_SAME_NAME = "abs neg exp expm1 log log1p sqrt sin cos atan tanh sigmoid erf"
_ELEMENTARY = "tan asin acos sinh cosh asinh acosh atanh trunc"
_UNARY: dict[str, Function] = {
    **{name: functools.partial(apply, name) for name in _SAME_NAME.split()},
    **{name: getattr(elementary, name) for name in _ELEMENTARY.split()},
    **{name: _rounding(name) for name in ("ceil", "floor", "round")},
    "sign": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "exp2": lambda x: apply("pow", 2, x),
    "relu": lambda x: apply("max", x, 0),
    "gelu": activations.gelu,
    "elu": _elu,
    "leaky_relu": lambda x, negative_slope=0.01: f.where(x > 0, x, x * negative_slope),
    "hardtanh": lambda x, low=-1, high=1: f.clip(x, *(converted(y, x.dtype) for y in (low, high))),
}
_BINARY: dict[str, Function] = {
    "add.Tensor add.Scalar": lambda a, b, alpha=1: a + _times(b, alpha),
    "sub.Tensor sub.Scalar": lambda a, b, alpha=1: a - _times(b, alpha),
    "mul.Tensor mul.Scalar": Tensor.__mul__,
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": lambda a, b: a % _divisor(b),
    "fmod.Tensor fmod.Scalar": lambda a, b: apply("fmod", a, _divisor(b)),
    "pow.Tensor_Tensor pow.Scalar": elementary.power,
    "maximum": functools.partial(apply, "max"),
    "minimum": functools.partial(apply, "min"),
    "atan2": elementary.atan2,
    "hypot": elementary.hypot,
    "copysign.Tensor copysign.Scalar": elementary.copy_sign,
}
_COMPARISONS: dict[str, Function] = {
    "eq": f.eq,
    "ne": lambda a, b: ~f.eq(a, b),
    **{name: getattr(Tensor, f"__{name}__") for name in ("lt", "le", "gt", "ge")},
}

register({names: _arithmetic(x, 1) for names, x in _UNARY.items()})
register({names: _arithmetic(x, 2) for names, x in _BINARY.items()})
register({f"{name}.Tensor {name}.Scalar": _comparison(x) for name, x in _COMPARISONS.items()})
register({f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")})
register({f"bitwise_{x}.Tensor bitwise_{x}.Scalar": _bitwise(x) for x in ("and", "or", "xor")})
register(
    {
        "bitwise_not": _bitwise("not"),
        "isnan": lambda x: apply("isnan", x) if x.dtype.is_float else _never(x),
        "isinf": lambda x: f.eq(abs(f.widened(x)), math.inf) if x.dtype.is_float else _never(x),
        "where.self": lambda condition, a, b, *, result: f.where(
            condition.cast(dtypes.BOOL), converted(a, result), converted(b, result)
        ),
    }
)


def _never(x: Tensor) -> Tensor:
    return f.full(x.shape, False, dtypes.BOOL)


@aten("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(a: Any, b: Any, *, rounding_mode: str | None = None, result: DType) -> Tensor:
    a, b = operand(a, result), _divisor(operand(b, result))
    if rounding_mode == "floor":
        return elementary.floor_divide(a, b)
    return elementary.trunc((a / b).cast(result)) if rounding_mode else a / b


@aten("pow.Tensor_Scalar")
def power(x: Tensor, exponent: Any, *, result: DType) -> Tensor:
    """Raises `x` to a power.

    Like PyTorch, it uses a square root for ±1/2, which differs at minus infinity.
    """
    x = operand(x, result)
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return apply("sqrt", x) if exponent > 0 else 1 / apply("sqrt", x)
    return elementary.power(x, operand(exponent, result))


@aten("clamp clamp.Tensor")
def clamp(x: Tensor, min: Any = None, max: Any = None, *, result: DType) -> Tensor:
    x = operand(x, result)
    for function, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = apply(function, x, operand(bound, result))
    return x
