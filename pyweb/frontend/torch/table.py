"""The table of PyTorch's core ATen operators on lazy tensors, and what they share.

A function takes an operator's arguments as its graph has them. The result is then cast to the type
that PyTorch gives it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pyweb import autodiff
from pyweb.frontend.onnx.custom import StandardOperators
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply, as_tensor

op = StandardOperators()
OPERATORS: dict[str, Callable[..., Any]] = {}


def aten(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def promoted(*operands: Any) -> list[Tensor]:
    """Returns operands in one type, in which floats win."""
    types = [x.dtype for x in operands if isinstance(x, Tensor)]
    types += [dtypes.FLOAT32 for x in operands if isinstance(x, float)]
    dtype = max(types, key=lambda x: (x.is_float, x.is_integer, x.bits), default=dtypes.INT64)
    return [as_tensor(x, dtype).cast(dtype) for x in operands]


def floats(x: Any) -> Any:
    return x.cast(dtypes.FLOAT32) if isinstance(x, Tensor) and not x.dtype.is_float else x


def scaled(function: str, a: Any, b: Any, alpha: float) -> Tensor:
    a, b = promoted(a, b)
    return apply(function, a, b if alpha == 1 else b * alpha)


def listed_axes(x: Tensor, axes: Any) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [x.axis(axis) for axis in listed] if x.rank else []


def summable(x: Tensor) -> Tensor:
    return f.widened(x) if x.dtype.is_float else x.cast(dtypes.INT64)


def pullback(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """Returns the gradients of a function's inputs."""
    variables = list(map(autodiff.variable, inputs))
    found = autodiff.vjp([function(*variables)], [gradient], variables)
    return [
        f.full(x.shape, 0, x.dtype) if g is None else g for g, x in zip(found, inputs, strict=True)
    ]


def backward_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Returns ATen's operator `(gradient, x, *settings)` for the gradient of a function's `x`."""
    return lambda gradient, x, *rest: pullback(lambda y: function(y, *rest), [x], gradient)[0]
