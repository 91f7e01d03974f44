"""Decides which float16 values of a model are kept in float32 between its nodes.

Sums, squares, powers and exponentials soon pass float16's largest value, 65,504, although what is
made of them does not: `x / Sqrt(ReduceSum(x * x))` is at most 1. So they stay in float32, as does
arithmetic among them, until they meet an ordinary float16 tensor.
"""

from collections.abc import Sequence
from typing import TypeGuard

from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.ops.registry import build
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor
from pyweb.ir.values import Items, Value

_GROWING = frozenset(
    {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare"}
    | {"CumSum", "Pow", "Exp"}
)
_CARRYING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Sum", "Neg", "Abs", "Sqrt", "Log", "Reciprocal"}
    | {"Min", "Max", "Clip", "Where", "ReduceMin", "ReduceMax"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
    | {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Transpose"}
)


def _is_half(value: Value | None) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.dtype is dtypes.FLOAT16


class Precision:
    """Builds the nodes of one trace. With `widen`, all float16 values are kept in float32."""

    def __init__(self, *, widen: bool) -> None:
        self._widen = widen
        self._wide: dict[Tensor, Tensor] = {}  # the float32 that stands for a float16 tensor

    def build(self, node: Node, inputs: Sequence[Value | None]) -> dict[str, Value]:
        """Returns a node's outputs, by name."""
        if self._widen:
            return build(node, list(map(self._unrounded, inputs)))
        floats = [x for x in inputs if isinstance(x, Tensor) and x.dtype.is_float]
        if node.domain or not floats or not _is_half(floats[0]):
            return build(node, inputs)
        is_square = node.op_type == "Mul" and floats[0] is floats[-1]
        grows = is_square or node.op_type in _GROWING
        if not (grows or (node.op_type in _CARRYING and any(x in self._wide for x in floats))):
            return build(node, inputs)
        stays_wide = grows or all(x in self._wide or x.is_constant for x in floats)
        outputs = build(node, list(map(self._as_float32, inputs)))
        for name, wide in outputs.items():
            if isinstance(wide, Tensor) and wide.dtype is dtypes.FLOAT32:
                outputs[name] = rounded = wide.cast(dtypes.FLOAT16)
                if stays_wide:
                    self._wide[rounded] = wide
        return outputs

    def _as_float32(self, value: Value | None) -> Value | None:
        if not _is_half(value):
            return value
        return self._wide[value] if value in self._wide else value.cast(dtypes.FLOAT32)

    def _unrounded(self, value: Value | None) -> Value | None:
        """Returns float16 as float32. A value that was only just rounded is taken from before."""
        if isinstance(value, Items):
            return Items(map(self._unrounded, value))
        if not _is_half(value):
            return value
        if value not in self._wide:
            is_cast = isinstance(value.op, p.Elementwise) and value.op.function == "cast"
            self._wide[value] = (value.inputs[0] if is_cast else value).cast(dtypes.FLOAT32)
        return self._wide[value]
