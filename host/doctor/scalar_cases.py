"""The shaders' scalar functions and casts, against NumPy in float64 or exact integers."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from .case import Case, Sample
from .graphs import Array, Arrays

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_SPECIAL = np.array(
    [0, -0.0, 1, -1, 0.5, -2, 3, 2.5, 1e-30, 1e30, np.inf, -np.inf, np.nan], np.float32
)
_UNARY: dict[str, Callable[..., Any]] = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Atan": np.arctan,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    'Gelu <approximate = "tanh">': lambda x: (
        x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Floor": np.floor,
    "Sign": np.sign,
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Div": np.divide,
    "Pow": np.power,
    "Mod <fmod = 1>": np.fmod,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
}
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "Mod": operator.mod,
    "Max": max,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarCase(Case):
    """One node, whose inputs have their special values already."""

    result: Array
    relative_error: float = 0.0

    def samples(self) -> Iterator[Sample]:
        tolerance = self.relative_error and self.relative_error * abs(self.result) + 1e-30
        yield Sample("edge values", self.feeds, self.result, tolerance)


def _case(op: str, about: str, feeds: Arrays, result: Array, error: float = 0.0) -> ScalarCase:
    body = f"y = {op} ({', '.join(feeds)})"
    return ScalarCase("pointwise/flat", about, body, feeds, result=result, relative_error=error)


def _floats() -> Array:
    random = np.random.default_rng(0)
    parts = [
        _SPECIAL,
        np.array([14, -14, 200, -200, 1000, -1000]),
        np.linspace(-8, 8, 2001),
        1 + 2.0 ** -np.arange(1, 24),
        random.choice([-1, 1], 2000) * 10 ** random.uniform(-30, 30, 2000),
    ]
    return np.concatenate(parts).astype(np.float32)


def _nonzero_integers(dtype: Any) -> Array:
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([1, 2, 7, info.max, info.max // 3, info.min + 1], dtype)
    shifts = random.integers(0, info.bits, 24, dtype)
    values: Array = np.append(edges, random.integers(info.min, info.max, 24, dtype) >> shifts)
    return values[np.nonzero(values)]


def _pairs(values: Array) -> Arrays:
    return dict(zip("ab", (x.ravel() for x in np.meshgrid(values, values)), strict=True))


def _on_floats(op: str, function: Callable[..., Any], feeds: Arrays) -> ScalarCase:
    result = function(*(x.astype(np.float64) for x in feeds.values()))
    if result.dtype == bool:
        return _case(op, op, feeds, result)
    return _case(op, op, feeds, result.astype(np.float32), error=3e-5)


def _on_integers(op: str, dtype: DTypeLike) -> ScalarCase:
    feeds = _pairs(_nonzero_integers(dtype))
    exact = map(_ON_INTEGERS[op], feeds["a"].tolist(), feeds["b"].tolist())
    wrapped = np.array([x % 2**64 for x in exact], np.uint64).astype(dtype)
    return _case(op, f"{op} of {wrapped.dtype}", feeds, wrapped)


def _cast(x: Array, dtype: DTypeLike) -> ScalarCase:
    result = x.astype(dtype)
    op = f"Cast <to = {helper.np_dtype_to_tensor_dtype(result.dtype)}>"
    return _case(op, f"Cast of {x.dtype} to {result.dtype}", {"x": x}, result)


def _casts() -> Iterator[ScalarCase]:
    for source in _INTEGERS:
        x = np.append(_nonzero_integers(source), np.zeros(1, source))
        targets = ("int8", "uint16", "int64", "float32", "bool")
        yield from (_cast(x, target) for target in targets if target != source)
    yield _cast(np.array([0.9, -0.9, -7.5, 2**31, -(2**40) - 2**20, 2**62], np.float32), np.int64)
    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    yield _cast(every_half, np.float32)
    halves = every_half[:0x7C00].astype(np.float32)
    ties, around_overflow = (halves[1:] + halves[:-1]) / 2, np.array([65519, 65520], np.float32)
    yield _cast(np.concatenate([_floats(), -halves, ties, around_overflow]), np.float16)


def scalar_cases() -> list[ScalarCase]:
    with np.errstate(all="ignore"):
        return [
            *(_on_floats(op, function, {"x": _floats()}) for op, function in _UNARY.items()),
            *(_on_floats(op, function, _pairs(_SPECIAL)) for op, function in _BINARY.items()),
            *(_on_integers(op, dtype) for op in _ON_INTEGERS for dtype in _INTEGERS),
            *_casts(),
        ]
