"""Operators that users define."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from pyweb.api.values import element_type_of
from pyweb.frontend.onnx.custom import register_composite, register_kernel
from pyweb.ir.tensor import Tensor
from pyweb.numpy._operation import operation
from pyweb.numpy._tracing import on_tensors, tensor_of, to_arrays, to_tensors

F = TypeVar("F", bound=Callable[..., Any])


class _OnArrays:
    """Wraps an object's methods on tensors, so that they take and return arrays."""

    def __init__(self, operators: object) -> None:
        self._operators = operators

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._operators, name)
        return lambda *inputs, **attributes: to_arrays(method(*to_tensors(inputs), **attributes))


def with_operators(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a user's function `(op, *arrays, **attributes)` into one on tensors."""

    @functools.wraps(function)
    def on_arrays(operators: object, /, *inputs: Any, **attributes: Any) -> Any:
        return function(_OnArrays(operators), *inputs, **attributes)

    return on_tensors(on_arrays)


def custom_op(domain: str, name: str) -> Callable[[F], F]:
    """Defines an operator, for all sessions, by a function `(op, *inputs, **attributes)`.

    The inputs are traced arrays. It computes with `pyweb.numpy`, or with ONNX's operators as in
    `op.Mul(x, 2)`, and returns an array or a list. For `op`, a number takes the type of the first
    array, and a list is int64.
    """

    def register(function: F) -> F:
        register_composite(domain, name, with_operators(function))
        return function

    return register


def custom_kernel(
    domain: str, name: str, wgsl: str, dtype: Any = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Defines an operator by WGSL, and by a function from its inputs' shapes to its output's.

    The WGSL defines `fn element(i: u32)`, which returns one element of the flat output. It reads
    `x0(at)`, `x0_shape(axis)`, the same for `x1` and so on, and `output_shape(axis)`. The
    function's keyword-only parameters are attributes, and are constants in the WGSL. The output has
    the type of the first input, or `dtype`.

    Called on arrays, the decorated function runs the kernel. Called on shapes, it returns a shape.
    """
    result = None if dtype is None else element_type_of(dtype)

    def register(shape_of: Callable[..., Any]) -> Callable[..., Any]:
        build = register_kernel(domain, name, shape_of, wgsl=wgsl, dtype=result)

        @operation
        @functools.wraps(shape_of)
        def run(*inputs: Any, **attributes: Any) -> Tensor:
            return build(*map(tensor_of, inputs), **attributes)

        @functools.wraps(shape_of)
        def kernel(*inputs: Any, **attributes: Any) -> Any:
            are_shapes = all(isinstance(x, list | tuple) for x in inputs)
            return (shape_of if are_shapes else run)(*inputs, **attributes)

        return kernel

    return register
