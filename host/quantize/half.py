"""Converts a model to float16, and leaves the types of its inputs and outputs as they are.

A node computes in float16 if it applies a weight matrix, or if all that it reads was computed in
float16. Sums, powers and constants that float16 cannot hold stay float32. Each float16 result is
cast back under its old name; the casts that nothing reads are removed later.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from .graphs import (
    Weight,
    add_initializer,
    insert_before,
    is_standard,
    operand,
    unused_name,
    weight_of,
)

# These start a float16 region of the graph.
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Gather", "Einsum", "LSTM", "GRU")
# These only continue one.
_FOLLOWING = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Clip", "Where", "Identity"),
    *("Relu", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish"),
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Split", "Slice"),
    *("Expand", "Pad", "Shape", "MaxPool", "AveragePool", "GlobalAveragePool", "Softmax"),
)
_SMALLEST, _LARGEST = 2.0**-14, 65504  # float16's normal numbers


def to_float16(graph: ir.Graph) -> bool:
    """Converts the graph in place. Returns whether any weight was converted."""
    halves: dict[ir.Value, ir.Value] = {}  # the float16 form of each float32 value that has one
    computed_in_half: set[ir.Value] = set()
    changed = False
    for node in list(graph):
        if not is_standard(node, *_WEIGHTED, *_FOLLOWING):
            continue
        schema = onnx.defs.get_schema(node.op_type, graph.opset_imports[""])
        inputs = {i: operand(node, i) for i in _of_main_type(node.inputs, schema.inputs)}
        if not _should_convert(node, list(inputs.values()), computed_in_half):
            continue
        for index, value in inputs.items():
            if value not in halves:
                stem = f"{value.name}_float16"
                if (weight := weight_of(value)) is not None:
                    halves[value] = add_initializer(graph, stem, weight.astype(np.float16))
                    changed = True
                else:
                    half_type = ir.DataType.FLOAT16
                    halves[value] = insert_before(node, "Cast", [value], stem=stem, to=half_type)
            node.replace_input_with(index, halves[value])
        for index in _of_main_type(node.outputs, schema.outputs):
            restored = _cast_back(graph, node, node.outputs[index])
            halves[restored] = node.outputs[index]
            computed_in_half.add(restored)
    return changed


def _of_main_type(
    values: Sequence[ir.Value | None], parameters: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> list[int]:
    """Returns the indices of the values that are present and have the schema's type "T"."""
    last = len(parameters) - 1  # a variadic parameter stands for all later values
    return [
        index
        for index, value in enumerate(values)
        if value is not None and value.name and parameters[min(index, last)].type_str == "T"
    ]


def _should_convert(node: ir.Node, inputs: list[ir.Value], computed_in_half: set[ir.Value]) -> bool:
    weights, is_half = [], []
    for value in inputs:
        if (weight := weight_of(value)) is not None:
            weights.append(weight)
        else:
            is_half.append(value in computed_in_half)
    if node.op_type in _WEIGHTED:
        is_wanted = any(is_half) or any(weight.ndim > 1 for weight in weights)
    else:
        is_wanted = any(is_half) and all(is_half)
    return is_wanted and all(map(_fits_float16, weights))


def _fits_float16(weight: Weight) -> bool:
    largest = abs(weight[np.isfinite(weight)]).max(initial=0)
    return bool(largest == 0 or _SMALLEST <= largest <= _LARGEST)


def _cast_back(graph: ir.Graph, node: ir.Node, output: ir.Value) -> ir.Value:
    """Returns a float32 cast of the node's output, which takes over its name and its readers."""
    half_name = unused_name(graph, f"{output.name}_float16")
    restored = ir.Value(
        name=output.name, type=output.type, shape=output.shape, doc_string=output.doc_string
    )
    output.replace_all_uses_with(restored, replace_graph_outputs=True)
    output.name, output.type = half_name, ir.TensorType(ir.DataType.FLOAT16)
    node.append(ir.node("Cast", [output], {"to": ir.DataType.FLOAT}, outputs=[restored]))
    return restored
