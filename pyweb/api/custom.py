"""Operators that users define."""

from collections.abc import Callable
from typing import Any, TypeVar

from pyweb.api.values import element_type_of
from pyweb.frontend.onnx.custom import register_composite, register_kernel

F = TypeVar("F", bound=Callable[..., Any])


def custom_op(domain: str, name: str) -> Callable[[F], F]:
    """Defines an operator, for all sessions, by a function `(op, *inputs, **attributes)`.

    It calls standard operators as `op.Mul(x, 2)`, and returns a value or a list. They are fused as
    any others. A number takes the type of the first tensor, and a list is int64.
    """

    def register(function: F) -> F:
        register_composite(domain, name, function)
        return function

    return register


def custom_kernel(domain: str, name: str, wgsl: str, dtype: Any = None) -> Callable[[F], F]:
    """Defines an operator by WGSL, and by a function from its inputs' shapes to its output's.

    The WGSL defines `fn element(i: u32)`, which returns one element of the flat output. It reads
    `x0(at)`, `x0_shape(axis)`, the same for `x1` and so on, and `output_shape(axis)`. The
    function's keyword-only parameters are attributes, and are constants in the WGSL. The output has
    the type of the first input, or `dtype`.
    """
    result = None if dtype is None else element_type_of(dtype)

    def register(shape_of: F) -> F:
        register_kernel(domain, name, shape_of, wgsl=wgsl, dtype=result)
        return shape_of

    return register
