"""Circular and hyperbolic functions, in forms that neither cancel nor overflow early."""

import math

from pyweb.frontend.onnx.ops.registry import op, wide
from pyweb.ir.ops import where
from pyweb.ir.tensor import Tensor, apply

_HUGE = 1e9  # beyond it x² + 1 is x² in every type


def _copy_sign(x: Tensor, magnitude: Tensor) -> Tensor:
    return where(x < 0, -magnitude, where(x > 0, magnitude, x))


@op("Tan")
@wide
def tan(x: Tensor) -> Tensor:
    return apply("sin", x) / apply("cos", x)


@op("Asin")
@wide
def asin(x: Tensor) -> Tensor:
    return 2 * apply("atan", x / (1 + apply("sqrt", (1 - x) * (1 + x))))


@op("Acos")
@wide
def acos(x: Tensor) -> Tensor:
    return 2 * apply("atan", apply("sqrt", (1 - x) / (1 + x)))


@op("Cosh")
@wide
def cosh(x: Tensor) -> Tensor:
    root = apply("exp", abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


@op("Sinh")
@wide
def sinh(x: Tensor) -> Tensor:
    return apply("tanh", x) * cosh(x)


@op("Asinh")
@wide
def asinh(x: Tensor) -> Tensor:
    near = apply("log1p", abs(x) + x * x / (1 + apply("sqrt", 1 + x * x)))
    return _copy_sign(x, where(abs(x) < _HUGE, near, apply("log", abs(x)) + math.log(2)))


@op("Acosh")
@wide
def acosh(x: Tensor) -> Tensor:
    near = apply("log1p", (x - 1) + apply("sqrt", x - 1) * apply("sqrt", x + 1))
    return where(x < _HUGE, near, apply("log", x) + math.log(2))


@op("Atanh")
@wide
def atanh(x: Tensor) -> Tensor:
    return (apply("log1p", x) - apply("log1p", -x)) / 2
