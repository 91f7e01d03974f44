"""The elementwise functions. Their operands broadcast, and are promoted to one type."""

import math
import operator
from collections.abc import Callable

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Dim
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import elementary
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._errors import ArrayValueError
from pyweb.numpy._operation import operation
from pyweb.numpy._tracing import common_type, fits, floats, number_kind, promoted, tensor_of

Operands = Callable[..., list[Tensor]]


def _unary(
    name: str, operands: Operands, function: str | Callable[[Tensor], Tensor]
) -> Callable[[ArrayLike], Array]:
    def build(x: ArrayLike, /) -> Tensor:
        (tensor,) = operands(x)
        return apply(function, tensor) if isinstance(function, str) else function(tensor)

    return operation(_named(build, name))


def _binary(
    name: str, operands: Operands, function: str | Callable[[Tensor, Tensor], Tensor]
) -> Callable[[ArrayLike, ArrayLike], Array]:
    def build(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
        a, b = operands(x1, x2)
        return apply(function, a, b) if isinstance(function, str) else function(a, b)

    return operation(_named(build, name))


def _named(build: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"Returns `{name}` of each element, as the array API standard defines it."
    return build


def _bools(*operands: ArrayLike) -> list[Tensor]:
    return [tensor_of(x).cast(dtypes.BOOL) for x in operands]


def _numbers(*operands: ArrayLike) -> list[Tensor]:
    """Returns promoted operands. As in NumPy, bools count as int8."""
    return [x.cast(dtypes.INT8) if x.dtype is dtypes.BOOL else x for x in promoted(*operands)]


def _comparable(*operands: ArrayLike) -> list[Tensor]:
    """Returns promoted operands. An integer may lie outside the range of a narrow array."""
    dtype = common_type(*operands)
    if dtype.bits < 64 and not all(fits(x, dtype) for x in operands if number_kind(x) is int):
        return [tensor_of(x, dtypes.INT64) for x in operands]
    return _numbers(*operands)


def _or_on_bools(function: str, logical: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: apply(logical if a.dtype is dtypes.BOOL else function, a, b)


def _if_float(function: str) -> Callable[[Tensor], Tensor]:
    return lambda x: apply(function, x) if x.dtype.is_float else x


def _same(x: Tensor) -> Tensor:
    return x


def _logarithm(base: int) -> Callable[[Tensor], Tensor]:
    return elementary.wide(lambda x: apply("log", x) / math.log(base))


def _absolute(x: Tensor) -> Tensor:
    return x if x.dtype is dtypes.BOOL else apply("abs", x)


abs = _unary("abs", promoted, _absolute)
acos = _unary("acos", floats, elementary.acos)
acosh = _unary("acosh", floats, elementary.acosh)
asin = _unary("asin", floats, elementary.asin)
asinh = _unary("asinh", floats, elementary.asinh)
atan = _unary("atan", floats, "atan")
atanh = _unary("atanh", floats, elementary.atanh)
bitwise_invert = _unary("bitwise_invert", promoted, "not")
ceil = _unary("ceil", promoted, _if_float("ceil"))
conj = _unary("conj", promoted, _same)
cos = _unary("cos", floats, "cos")
cosh = _unary("cosh", floats, elementary.cosh)
exp = _unary("exp", floats, "exp")
expm1 = _unary("expm1", floats, "expm1")
floor = _unary("floor", promoted, _if_float("floor"))
imag = _unary("imag", promoted, lambda x: f.full(x.shape, 0, x.dtype))
isfinite = _unary("isfinite", floats, lambda x: _absolute(x) < math.inf)
isinf = _unary("isinf", floats, lambda x: f.eq(_absolute(x), math.inf))
isnan = _unary("isnan", floats, "isnan")
log = _unary("log", floats, "log")
log1p = _unary("log1p", floats, "log1p")
log2 = _unary("log2", floats, _logarithm(2))
log10 = _unary("log10", floats, _logarithm(10))
logical_not = _unary("logical_not", _bools, "not")
negative = _unary("negative", promoted, "neg")
positive = _unary("positive", promoted, _same)
real = _unary("real", promoted, _same)
reciprocal = _unary("reciprocal", floats, lambda x: 1 / x)
sign = _unary("sign", promoted, elementary.sign)
signbit = _unary("signbit", floats, elementary.sign_bit)
sin = _unary("sin", floats, "sin")
sinh = _unary("sinh", floats, elementary.sinh)
sqrt = _unary("sqrt", floats, "sqrt")
square = _unary("square", _numbers, lambda x: x * x)
tan = _unary("tan", floats, elementary.tan)
tanh = _unary("tanh", floats, "tanh")
trunc = _unary("trunc", promoted, elementary.trunc)

add = _binary("add", promoted, _or_on_bools("add", "or"))
atan2 = _binary("atan2", floats, elementary.atan2)
bitwise_and = _binary("bitwise_and", promoted, "and")
bitwise_left_shift = _binary("bitwise_left_shift", _numbers, "shl")
bitwise_or = _binary("bitwise_or", promoted, "or")
bitwise_right_shift = _binary("bitwise_right_shift", _numbers, "shr")
bitwise_xor = _binary("bitwise_xor", promoted, "xor")
copysign = _binary("copysign", floats, elementary.copy_sign)
divide = _binary("divide", floats, "div")
equal = _binary("equal", _comparable, "eq")
floor_divide = _binary("floor_divide", _numbers, elementary.floor_divide)
greater = _binary("greater", _comparable, operator.gt)
greater_equal = _binary("greater_equal", _comparable, operator.ge)
hypot = _binary("hypot", floats, elementary.hypot)
less = _binary("less", _comparable, "lt")
less_equal = _binary("less_equal", _comparable, "le")
logaddexp = _binary("logaddexp", floats, elementary.log_add_exp)
logical_and = _binary("logical_and", _bools, "and")
logical_or = _binary("logical_or", _bools, "or")
logical_xor = _binary("logical_xor", _bools, "xor")
maximum = _binary("maximum", promoted, _or_on_bools("max", "or"))
minimum = _binary("minimum", promoted, _or_on_bools("min", "and"))
multiply = _binary("multiply", promoted, _or_on_bools("mul", "and"))
nextafter = _binary("nextafter", floats, elementary.next_after)
not_equal = _binary("not_equal", _comparable, lambda a, b: ~f.eq(a, b))
remainder = _binary("remainder", _numbers, "mod")
subtract = _binary("subtract", promoted, "sub")


@operation
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Returns each element of `x1` to the power of `x2`."""
    if isinstance(x2, Dim) and x2 <= 3:  # a known small exponent becomes a product
        x2 = int(x2)
    base, exponent = _numbers(x1, x2)
    if base.dtype.is_integer and number_kind(x2) is int and x2 < 0:
        raise ArrayValueError("pow: an integer has no negative power. Convert it to a float.")
    return elementary.power(base, exponent)


@operation
def round(x: ArrayLike, /, decimals: int = 0) -> Tensor:
    """Rounds to a number of decimals, and halves to even."""
    tensor, scale = tensor_of(x), 10.0 ** operator.index(decimals)
    if tensor.dtype.is_float and decimals:
        return (apply("round", f.widened(tensor) * scale) / scale).cast(tensor.dtype)
    if decimals < 0:
        raise ArrayValueError("round: integers cannot be rounded to tens. Use // instead.")
    return _if_float("round")(tensor)


@operation
def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Tensor:
    """Limits each element. A bound of None is no limit."""
    bounds = {name: bound for name, bound in (("max", min), ("min", max)) if bound is not None}
    tensor, *limits = promoted(x, *bounds.values())
    for function, limit in zip(bounds, limits, strict=True):
        tensor = apply(function, tensor, limit)
    return tensor


@operation
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Takes each element from `x1` where the condition holds, and elsewhere from `x2`."""
    return f.where(*_bools(condition), *promoted(x1, x2))
