"""Classifies initializers as weights or constants by their readers, for a file with no record."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

# An "operand" is added to or multiplied with the data. It may be learned, or a table.
Role = Literal["weight", "constant", "operand"]

_VIEWS = (
    "Cast CastLike Expand Flatten Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze"
)
_NORMS = """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization
    RMSNormalization SimplifiedLayerNormalization"""
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "ConvTranspose")
_EVERY = range(2**31)
# For an operator, its inputs that are weights. Its other inputs are constants.
_WEIGHTS = {
    **dict.fromkeys([*_PRODUCTS, "Einsum"], _EVERY),
    **dict.fromkeys([*_NORMS.split(), "Attention", "PRelu"], range(1, 3)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (1, 2, 3, 7)),
    "Gather": range(1),
    "MatMulNBits": (5,),
    "GroupQueryAttention": (),
}
# For any other operator, the first of its inputs that are constants.
_FIRST_CONSTANT = {
    **dict.fromkeys(["Clip", "Dropout", "Pad", "Pow", "Resize", "Upsample", "OneHot"], 1),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "RotaryEmbedding", "GridSample"], 1),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Range"], 0),
    **dict.fromkeys(["NonMaxSuppression", "Trilu", "Max", "Min", "ConstantOfShape"], 0),
}
_WEIGHT_NAME = re.compile(r"(^|[._/])(weight|bias|kernel|gamma|beta)(?![a-z])[^./]*$")
_MASKED = -1e4  # what BERT adds to a masked key's score


class Use(NamedTuple):
    node: Node
    input_index: int


async def values_of(array: Array | LazyArray) -> Array:
    """Returns an initializer's numbers, which must not be changed."""
    if isinstance(array, LazyArray):
        data = await array.read(0, math.prod(array.shape) * array.dtype.itemsize)
        array = np.frombuffer(data, array.dtype).reshape(array.shape)
    return dtypes.of(array.dtype).decode(array)


def is_named_like_a_weight(name: str) -> bool:
    return bool(_WEIGHT_NAME.search(name))


class Uses:
    """Finds the nodes that read a graph's values."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self._inner: dict[Graph, Uses] = {}
        self.direct = defaultdict[str, list[Use]](list)
        for node in graph.nodes:
            for input_index, name in enumerate(node.inputs):
                self.direct[name].append(Use(node, input_index))

    def computing(self, name: str) -> Iterator[Use]:
        """Yields the uses of a value and of its views, also within subgraphs."""
        waiting, seen = [name], {name}
        while waiting:
            for node, input_index in self.direct[waiting.pop()]:
                from_the_end = input_index - len(node.inputs)
                if -from_the_end <= node.captured:
                    for inner in node.subgraphs.values():
                        if inner not in self._inner:
                            self._inner[inner] = Uses(inner)
                        yield from self._inner[inner].computing(inner.inputs[from_the_end].name)
                elif node.op_type == "Concat" or (
                    node.op_type in _VIEWS.split() and not input_index
                ):
                    waiting += [x for x in node.outputs if x and x not in seen]
                    seen.update(node.outputs)
                elif node.op_type not in ("Shape", "Size", "CastLike"):
                    yield Use(node, input_index)

    async def roles(self, name: str) -> set[Role]:
        """Returns what the nodes use an initializer as."""
        array = self._graph.constants[name]
        roles = {self._role(use, name) for use in self.computing(name)}
        if "operand" in roles and "weight" not in roles and _is_mask(await values_of(array)):
            return {"constant"}
        return roles

    def _role(self, use: Use, name: str) -> Role:
        node, input_index = use
        if node.op_type in _WEIGHTS:
            return "weight" if input_index in _WEIGHTS[node.op_type] else "constant"
        if input_index >= _FIRST_CONSTANT.get(node.op_type, math.inf):
            return "constant"
        first = node.inputs[0]
        if node.op_type in ("Sub", "Div") and any(
            x.name == first != name for x in self._graph.inputs
        ):
            return "constant"  # the mean or the deviation of an input
        if math.prod(self._graph.constants[name].shape) != 1 or is_named_like_a_weight(name):
            return "operand"
        return "weight" if node.op_type == "Add" and self._follows_one_output(node) else "constant"

    def _follows_one_output(self, node: Node) -> bool:
        """Returns whether a node reads a layer with one output, whose bias is a single number."""
        products = (x for x in map(self._makers.get, node.inputs) if x and x.op_type == "MatMul")
        weights = (self._graph.constants.get(x.inputs[1]) for x in products)
        return any(x is not None and (len(x.shape) == 1 or x.shape[-1] == 1) for x in weights)


def _is_mask(values: Array) -> bool:
    is_binary = bool(((values == 0) | (values == 1)).all() and values.any() and not values.all())
    return is_binary or bool((values <= _MASKED).any())
