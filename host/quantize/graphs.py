"""Helpers over onnx-ir that all the conversions use: finding weights, and adding named values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Weight = NDArray[np.float32]


def is_standard(node: ir.Node, *op_types: str) -> bool:
    """Returns whether the node is one of these operators of the default domain."""
    return node.domain == "" and node.op_type in op_types


def operand(node: ir.Node, index: int) -> ir.Value:
    """Returns an input that the node's operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def weight_of(value: ir.Value) -> Weight | None:
    """Returns the value's content if it is a float32 constant that no feed can override."""
    producer, tensor = value.producer(), value.const_value
    if producer and is_standard(producer, "Identity"):
        return weight_of(operand(producer, 0))
    if producer and is_standard(producer, "Constant"):
        tensor = producer.attributes.get_tensor("value")
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or value.is_graph_input():
        return None
    return tensor.numpy()


def finite_weight_of(value: ir.Value) -> Weight | None:
    """Returns the value's weight, unless it is empty or holds an infinity or a NaN."""
    weight = weight_of(value)
    if weight is None or weight.size == 0 or not np.isfinite(weight).all():
        return None
    return weight


def unused_name(graph: ir.Graph, stem: str) -> str:
    """Reserves and returns `stem`, with a number after it if a value already has that name.

    onnx-ir's NameFixPass cannot do this afterwards: it would name the outputs that a node omits.
    """
    if "names" not in graph.meta:
        graph.meta["names"] = set(ir.convenience.create_value_mapping(graph))
    name, number = stem, 0
    while name in graph.meta["names"]:
        number += 1
        name = f"{stem}_{number}"
    graph.meta["names"].add(name)
    return name


def add_initializer(graph: ir.Graph, stem: str, array: Any) -> ir.Value:
    name = unused_name(graph, stem)
    value = ir.Value(name=name, const_value=ir.Tensor(np.asarray(array), name=name))
    graph.register_initializer(value)
    return value


def insert_before(
    anchor: ir.Node, op_type: str, inputs: Sequence[ir.Value], *, stem: str, **attributes: Any
) -> ir.Value:
    """Inserts a standard operator before `anchor`, and returns its output, named after `stem`."""
    assert isinstance(anchor.graph, ir.Graph)
    output = ir.Value(name=unused_name(anchor.graph, stem))
    anchor.prepend(ir.node(op_type, inputs, attributes, outputs=[output]))
    return output
