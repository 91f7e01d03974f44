"""The scalar functions of the elementwise primitive, as NumPy computes them.

Shaders define each one again, under the same name, in `shaders/wgsl/math/`.
"""

import math
from collections.abc import Callable

import numpy as np

from pyweb.ir.dims import Size
from pyweb.ir.dtypes import Array, DType

_erf = np.frompyfunc(math.erf, 1, 1)
_erfc = np.frompyfunc(math.erfc, 1, 1)


def _div(a: Array, b: Array) -> Array:
    """Divides. Integers round toward zero, and give zero where the divisor is zero."""
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    if a.dtype == object:
        return np.asarray(np.frompyfunc(_div_sizes, 2, 1)(a, b), object)
    return np.asarray((a - np.fmod(a, b)) // b)


def _div_sizes(a: Size, b: Size) -> Size:
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _mod(a: Array, b: Array) -> Array:
    """Returns the remainder with the divisor's sign. An integer divisor of zero gives zero."""
    if a.dtype == object:
        return np.asarray(np.frompyfunc(lambda x, y: 0 if y == 0 else x % y, 2, 1)(a, b), object)
    return np.asarray(np.mod(a, b))


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    return np.where((b < 0) & (abs(a) != 1), 0, np.power(a, abs(b)))


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * np.asarray(_erfc(-x / math.sqrt(2)), np.float64))


_ON_NUMBERS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _div,
    "mod": _mod,
    "fmod": np.fmod,
    "pow": _pow,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "lt": np.less,
    "le": np.less_equal,
}
_ON_FLOATS: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": lambda x: np.asarray(_erf(x), np.float64),
    "gelu": _gelu,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "isnan": np.isnan,
}
_ON_BITS: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
_ON_ALL: dict[str, Callable[..., Array]] = {"eq": np.equal, "where": np.where}

FUNCTIONS = _ON_NUMBERS | _ON_FLOATS | _ON_BITS | _ON_ALL
PREDICATES = frozenset({"lt", "le", "eq", "isnan"})
# These need only Python's operators, so they also work on arrays of symbolic dimensions.
SYMBOLIC = frozenset({"add", "sub", "mul", "div", "mod", "neg", "abs", "lt", "le", "eq", "where"})


def accepts(function: str, dtype: DType) -> bool:
    """Returns whether a scalar function is defined for operands of this type."""
    if function in _ON_NUMBERS:
        return dtype.is_float or dtype.is_integer
    if function in _ON_BITS:
        return dtype.is_integer or dtype.kind == "bool"
    return function in _ON_ALL or dtype.is_float
