"""Low-rank adapters (LoRA), which add x A B to a product x W."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pyweb.frontend.onnx.graph import Graph, Node, private_name
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType

_PASSING = ("Transpose", "DequantizeLinear", "Identity")  # between an initializer and its product


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """A product [..., depth] to [..., width], by the name of its node, weight and result."""

    node: str
    weight: str
    result: str
    depth: int
    width: int
    dtype: DType
    # If the adapter can be added into the weight: what the product multiplies that by, and whether
    # it transposes it.
    merging: tuple[float, bool] | None
    scale: float = 1.0
    weights: Mapping[str, Array] = field(default_factory=dict)  # A, and then B


def adapter_candidates(graph: Graph) -> list[Adapter]:
    """Returns each MatMul, Gemm and MatMulNBits that multiplies by a matrix of the model's."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    found = []
    for node in graph.nodes:
        is_product = node.op_type in ("MatMul", "Gemm", "MatMulNBits") and len(node.inputs) > 1
        if not is_product or node.attributes.get("transA") or private_name("") in node.outputs[0]:
            continue
        weight, is_flipped = node.inputs[1], bool(node.attributes.get("transB"))
        typed = node.inputs[2] if node.op_type == "MatMulNBits" else ""  # by its scales
        while weight in makers and makers[weight].op_type in _PASSING:
            maker = makers[weight]
            is_flipped ^= maker.op_type == "Transpose" and list(
                maker.attributes.get("perm", [1, 0])
            ) == [1, 0]
            typed = maker.inputs[1] if maker.op_type == "DequantizeLinear" else typed
            weight = maker.inputs[0]
        if not {weight, typed or weight} <= graph.constants.keys():
            continue
        shape = graph.constants[weight].shape[:: -1 if is_flipped else 1]
        if node.op_type == "MatMulNBits":
            shape = node.attributes["K"], node.attributes["N"]
        dtype = dtypes.of(graph.constants[typed or weight].dtype)
        is_own = weight == node.inputs[1] and readers[weight] == 1 and not typed
        if len(shape) == 2 and dtype.is_float:
            adapter = Adapter(
                node=node.name,
                weight=weight,
                result=node.outputs[0],
                depth=shape[0],
                width=shape[1],
                dtype=dtype,
                merging=(node.attributes.get("alpha", 1.0), is_flipped) if is_own else None,
            )
            found.append(adapter)
    return found


def adapter_nodes(adapter: Adapter, x: str) -> list[Node]:
    """Returns the nodes that add an adapter to the product of `x`.

    The last one's first input is that product.
    """
    (down, up), own = adapter.weights, f"{adapter.result}/lora"
    steps = [
        ("MatMul", (x, down), f"{own}_down"),
        ("Mul", (f"{own}_down", f"{own}_scale"), f"{own}_scaled"),
        ("MatMul", (f"{own}_scaled", up), f"{own}_up"),
        ("Add", (f"{own}_base", f"{own}_up"), adapter.result),
    ]
    return [
        Node(op_type, inputs, (output,), version=14, name=f"{own}_{number}")
        for number, (op_type, inputs, output) in enumerate(steps)
    ]


def scale_of(adapter: Adapter) -> dict[str, Array]:
    """Returns the constant that an adapter's nodes read."""
    return {f"{adapter.result}/lora_scale": adapter.dtype.encode(np.float32(adapter.scale))}


def adapted(graph: Graph, adapters: Sequence[Adapter]) -> Graph:
    by_result, nodes, constants = {x.result: x for x in adapters}, [], dict(graph.constants)
    for node in graph.nodes:
        if adapter := by_result.get(node.outputs[0]) if node.outputs else None:
            added = adapter_nodes(adapter, node.inputs[0])
            nodes += [dataclasses.replace(node, outputs=added[-1].inputs[:1]), *added]
            constants |= {**adapter.weights, **scale_of(adapter)}
        else:
            nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes), constants=constants)
