"""ATen's operators on single elements, and those that make new tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyweb.frontend.torch.table import (
    OPERATORS,
    aten,
    floats,
    op,
    promoted,
    scaled,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import activations, elementary


def _unary(name: str) -> Callable[..., Tensor]:
    return lambda x: getattr(op, name)(x if name in ("Abs", "Neg", "Sign") else floats(x))


def _binary(name: str) -> Callable[..., Tensor]:
    return lambda a, b: getattr(op, name)(*promoted(a, b))


_UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg"
_UNARY += " Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
_BINARY = {"mul": "Mul", "pow": "Pow", "maximum": "Max", "minimum": "Min", "eq": "Equal"}
_BINARY |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
OPERATORS |= {name.lower(): _unary(name) for name in _UNARY.split()}
OPERATORS |= {name: _binary(own) for name, own in _BINARY.items()}
OPERATORS |= {
    "add": lambda a, b, alpha=1: scaled("add", a, b, alpha),
    "sub": lambda a, b, alpha=1: scaled("sub", a, b, alpha),
    "ne": lambda a, b: ~f.eq(*promoted(a, b)),
    "remainder": lambda a, b: apply("mod", *promoted(a, b)),
    "fmod": lambda a, b: apply("fmod", *promoted(a, b)),
    "bitwise_and": lambda a, b: apply("and", *promoted(a, b)),
    "bitwise_or": lambda a, b: apply("or", *promoted(a, b)),
    "bitwise_not": lambda x: ~x,
    "logical_and": lambda a, b: a.cast(dtypes.BOOL) & b.cast(dtypes.BOOL),
    "logical_or": lambda a, b: a.cast(dtypes.BOOL) | b.cast(dtypes.BOOL),
    "logical_not": lambda x: ~x.cast(dtypes.BOOL),
    "rsqrt": lambda x: 1 / apply("sqrt", floats(x)),
    "log2": lambda x: apply("log", floats(x)) / math.log(2),
    "log10": lambda x: apply("log", floats(x)) / math.log(10),
    "trunc": elementary.trunc,
    "log1p": lambda x: apply("log1p", x),
    "expm1": lambda x: apply("expm1", x),
    "gelu": lambda x, approximate="none": activations.gelu(x, approximate=approximate),
    "leaky_relu": lambda x, slope=0.01: f.where(x > 0, x, x * slope),
    "hardtanh": lambda x, low=-1.0, high=1.0: f.clip(x, low, high),
    "elu": lambda x, alpha=1, scale=1, inner=1: (
        scale * f.where(x > 0, x, alpha * apply("expm1", x * inner))
    ),
    "where": lambda condition, a, b: f.where(condition, *promoted(a, b)),
    "copy": lambda x, source, non_blocking=False: source.expand(*x.shape),
    "scalar_tensor": lambda value, **_: promoted(value)[0],
    "full": lambda shape, value, **_: promoted(value)[0].expand(*shape),
    "full_like": lambda x, value, **_: promoted(value)[0].expand(*x.shape),
    "empty": lambda shape, **_: f.full(shape, 0, dtypes.FLOAT32),
    "empty_permuted": lambda shape, order, **_: f.full(shape, 0, dtypes.FLOAT32),
    "rand": lambda shape, **_: op.RandomUniformLike(f.full(shape, 0, dtypes.FLOAT32)),
    "randn": lambda shape, **_: op.RandomNormalLike(f.full(shape, 0, dtypes.FLOAT32)),
    "rand_like": lambda x, **_: op.RandomUniformLike(x),
    "randn_like": lambda x, **_: op.RandomNormalLike(x),
    "native_dropout": lambda x, ratio, train: op.Dropout(
        x, ratio, np.array(train is not False), outputs=2
    ),
}


@aten("alias", "clone", "detach", "_to_copy", "lift_fresh_copy", "_assert_tensor_metadata")
def same(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


@aten("clamp")
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for function, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = apply(function, *promoted(x, bound))
    return x


@aten("div")
def div(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    a, b = promoted(a, b)
    if rounding_mode is None:
        return apply("div", floats(a), floats(b))
    rest = apply("mod" if rounding_mode == "floor" else "fmod", a, b)
    return apply("div", a - rest, b)


@aten("arange")
def arange(*bounds: Any, **_: Any) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_whole = not any(isinstance(x, float) for x in bounds)
    count = -((start - end) // step) if is_whole else math.ceil((end - start) / step)
    return (
        f.iota(count, live=True).cast(dtypes.INT64 if is_whole else dtypes.FLOAT32) * step + start
    )
