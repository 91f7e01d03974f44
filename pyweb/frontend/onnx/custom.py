"""Registers the operators that users define, from other operators or from WGSL."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyweb.errors import InputError, UnsupportedError
from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.ops import registry
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import OperandError, Tensor, as_tensor, constant, make, sizes

_RESERVED = ("", "ai.onnx", "ai.onnx.ml")


class StandardOperators:
    """ONNX's operators at the newest opset, as methods. `outputs=n` asks for a list of several."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            node = Node(
                name,
                tuple("" if x is None else "x" for x in inputs),
                tuple(map(str, range(outputs))),
                attributes=attributes,
                version=registry.NEWEST_OPSET,
                name=name,
            )
            if what := registry.lacking(node):
                raise UnsupportedError(f"{what} is not supported")
            tensors = [x for x in inputs if isinstance(x, Tensor) and x.dtype is not dtypes.BOOL]
            dtype = tensors[0].dtype if tensors else dtypes.FLOAT32
            made = registry.build(node, [_operand(x, dtype) for x in inputs])
            return made["0"] if outputs == 1 else list(made.values())

        return call


def _operand(x: Any, dtype: DType) -> Tensor | None:
    if isinstance(x, list | tuple):
        return sizes(x)
    if isinstance(x, np.ndarray | np.generic):
        return constant(np.array(x))
    return None if x is None else as_tensor(x, dtype)


def _register(
    domain: str, name: str, build: Callable[..., Any], parameters: Sequence[inspect.Parameter]
) -> None:
    if domain in _RESERVED:
        raise InputError(f"the domain {domain!r} is ONNX's own. Choose another.")
    vars(build)["__signature__"] = inspect.Signature(parameters)
    registry.OPERATORS.pop((domain, name), None)
    registry.op(name, domain=domain, outputs=None)(build)


def register_composite(domain: str, name: str, function: Callable[..., Any]) -> None:
    """Registers a function `(op, *inputs, **attributes)` that calls standard operators."""

    def build(*inputs: Any, **attributes: Any) -> Any:
        made = function(StandardOperators(), *inputs, **attributes)
        outputs = list(made) if isinstance(made, list | tuple) else [made]
        if not all(isinstance(x, Tensor) for x in outputs):
            raise OperandError("it must return arrays")
        return outputs

    _register(domain, name, build, list(inspect.signature(function).parameters.values())[1:])


def register_kernel(
    domain: str, name: str, shape_of: Callable[..., Any], *, wgsl: str, dtype: DType | None
) -> Callable[..., Tensor]:
    """Registers WGSL, with a function from shapes to a shape. Returns the operator's function."""
    parameters = list(inspect.signature(shape_of).parameters.values())
    defaults = {x.name: x.default for x in parameters if x.kind == x.KEYWORD_ONLY}

    def build(*inputs: Tensor, **attributes: Any) -> Tensor:
        if not 1 <= len(inputs) <= p.Custom.MAX_INPUTS:
            raise UnsupportedError(f"a kernel takes 1 to {p.Custom.MAX_INPUTS} inputs")
        shape = shape_of(*(x.shape for x in inputs), **attributes)
        constants = {}
        for key, default in defaults.items():
            value = attributes.get(key, default)
            if not isinstance(value, int | float):
                raise UnsupportedError(f"the attribute {key!r} of a kernel must be a number")
            constants[key] = float(value) if isinstance(default, float) else value
        op = p.Custom(f"{domain}.{name}", wgsl, tuple(constants.items()))
        shape = tuple(size if isinstance(size, Dim) else int(size) for size in shape)
        return make(op, inputs, shape, dtype or inputs[0].dtype)

    _register(domain, name, build, parameters)
    return build
