"""Activation functions that need care to be numerically stable."""

import math

from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, apply


def softplus(x: Tensor) -> Tensor:
    """Returns log(1 + eˣ) without overflow, in a form whose slope is right at zero too."""
    return f.where(x > 0, x, 0) + apply("log1p", apply("exp", f.where(x > 0, -x, x)))


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """Returns the exact GELU, or with "tanh" its approximation."""
    if approximate not in ("none", "tanh"):
        raise OperandError(f'approximate is {approximate!r}, not "none" or "tanh"')
    if approximate == "none":
        return apply("gelu", x)
    # (1 + tanh(y)) / 2 is sigmoid(2y), which does not cancel for negative y.
    w = f.widened(x)
    return (w * apply("sigmoid", math.sqrt(8 / math.pi) * (w + 0.044715 * w * w * w))).cast(x.dtype)
