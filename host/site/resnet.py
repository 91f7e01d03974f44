"""Builds the demo's image model from a checkpoint, so that a site needs no PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..tools import needing

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
_SIDE, _CELLS, _BEST = 224, 7, 5


class _Builder:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def __call__(self, op_type: str, *inputs: Any, result: str = "", **attributes: Any) -> str:
        """Adds a node, whose inputs are names or arrays, and returns the name of its result."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        result = result or f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [result], result, **attributes))
        return result

    def constant(self, array: Any) -> str:
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def conv_and_norm(self, x: str, conv: str, norm: str, *, stride: int) -> str:
        kernel = self.weights[f"{conv}.weight"]
        pads = [kernel.shape[-1] // 2] * 4
        x = self("Conv", x, kernel, result=conv, strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self("BatchNormalization", x, *(self.weights[f"{norm}.{part}"] for part in parts))

    def block(self, x: str, name: str) -> str:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.conv_and_norm(x, f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
        y = self.conv_and_norm(self("Relu", y), f"{name}.conv2", f"{name}.bn2", stride=1)
        if shrinks:
            x = self.conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=2)
        return self("Relu", self("Add", x, y))


def resnet18(checkpoint: Path) -> onnx.ModelProto:
    """Returns ResNet-18 for one RGB image of values from 0 to 1.

    It gives the five likeliest `classes` with their `scores`, and the class activation map `heat`:
    how much each part of the image contributes to the likeliest, from 0 to 1.
    """
    with needing("browser"):
        from safetensors.numpy import load_file

    node = _Builder(load_file(checkpoint))
    mean, deviation = (np.array(x, np.float32).reshape(3, 1, 1) for x in (_MEAN, _DEVIATION))
    x = node("Div", node("Sub", "pixels", mean), deviation)
    x = node("Relu", node.conv_and_norm(x, "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        x = node.block(node.block(x, f"layer{layer}.0"), f"layer{layer}.1")
    rows = node.constant(node.weights["fc.weight"])
    pooled = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", pooled, rows, node.weights["fc.bias"], transB=1)
    ranked = [node("Softmax", logits), node.constant(np.array([_BEST], np.int64))]
    node.nodes.append(helper.make_node("TopK", ranked, ["scores", "classes"]))
    best = node("Gather", rows, node("ArgMax", logits, axis=1, keepdims=0))
    heat = node("Relu", node("Einsum", best, x, equation="bc,bchw->bhw"))
    most = node("Max", node("ReduceMax", heat), np.array(1e-6, np.float32))
    node("Div", heat, most, result="heat")
    value = helper.make_tensor_value_info
    outputs = [
        value("scores", TensorProto.FLOAT, [1, _BEST]),
        value("classes", TensorProto.INT64, [1, _BEST]),
        value("heat", TensorProto.FLOAT, [1, _CELLS, _CELLS]),
    ]
    pixels = value("pixels", TensorProto.FLOAT, [1, 3, _SIDE, _SIDE])
    graph = helper.make_graph(node.nodes, "ResNet-18", [pixels], outputs, node.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
