"""A model whose main graph is being written anew, node by node."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..protos import read_by, replace_nodes


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {x.name: helper.get_attribute_value(x) for x in node.attribute}


def is_standard(node: onnx.NodeProto, *op_types: str) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in op_types


def opset_of(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


class Editor:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        self.old = list(graph.node)
        self.new: list[onnx.NodeProto] = []
        self.changed = 0  # weights
        # Before IR version 4 every initializer was listed as an input, and none could be fed.
        fed = {value.name for value in graph.input} if model.ir_version >= 4 else set()
        self._tensors = {x.name: x for x in graph.initializer if x.name not in fed}
        if model.ir_version < 4:
            inputs = [x for x in graph.input if x.name not in self._tensors]
            model.ir_version = 4
            graph.ClearField("input")
            graph.input.extend(inputs)
        for node in self.old:
            if is_standard(node, "Constant") and node.attribute[0].name == "value":
                self._tensors[node.output[0]] = node.attribute[0].t
            elif is_standard(node, "Identity") and node.input[0] in self._tensors:
                self._tensors[node.output[0]] = self._tensors[node.input[0]]
        self._names = {x for node in self.old for x in (*read_by(node), *node.output)}
        self._names |= {x.name for x in graph.input} | {x.name for x in graph.initializer}

    def weight(self, name: str) -> Any:
        """A constant of float32, or None."""
        tensor = self._tensors.get(name)
        is_float = tensor is not None and tensor.data_type == onnx.TensorProto.FLOAT
        return numpy_helper.to_array(tensor) if tensor is not None and is_float else None

    def finite_weight(self, name: str) -> Any:
        array = self.weight(name)
        return array if array is not None and array.size and np.isfinite(array).all() else None

    def name(self, stem: str) -> str:
        names = (f"{stem}{f'_{n}' * bool(n)}" for n in itertools.count())
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        return name

    def constant(self, stem: str, array: Any) -> str:
        name = self.name(stem)
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add(self, op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.new.append(helper.make_node(op_type, inputs, [output], **attributes))
        domain = self.new[-1].domain
        if domain and all(x.domain != domain for x in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(domain, 1))
        return output

    def copy(self, node: onnx.NodeProto) -> onnx.NodeProto:
        self.new.append(onnx.NodeProto())
        self.new[-1].CopyFrom(node)
        return self.new[-1]

    def finish(self) -> None:
        replace_nodes(self.model.graph, self.new)
