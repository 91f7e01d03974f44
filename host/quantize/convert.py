"""Converts a ModelProto to onnx-ir, quantizes it, and converts it back."""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import RemoveInitializersFromInputsPass, RemoveUnusedNodesPass

import pyweb

from .blocks import to_blocks
from .half import to_float16
from .qdq import Observe, to_qdq

_PER_CHANNEL_OPSET = 13  # the first in which DequantizeLinear has an axis
_HIDDEN = "serialized_sparse_value"


def convert(
    proto: onnx.ModelProto, kind: str, *, block_size: int, observe: Observe
) -> onnx.ModelProto:
    """Returns the model with its main graph converted. `kind` is a choice of the flag --to."""
    model = ir.from_proto(_with_sparse_tensors_hidden(proto))
    graph = model.graph
    if "ai.onnx" in graph.opset_imports:
        graph.opset_imports.setdefault("", graph.opset_imports.pop("ai.onnx"))
    if model.ir_version < 4:
        # Until then every initializer had to be listed as an input, and none could be fed.
        RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4

    if kind == "float16":
        changed = to_float16(graph)
    elif kind == "qdq":
        changed = to_qdq(graph, observe)
    else:
        changed = to_blocks(graph, bits=int(kind.removeprefix("int")), block_size=block_size)
    if not changed:
        raise pyweb.InputError(f"the model has no float32 weights that {kind} applies to.")

    RemoveUnusedNodesPass()(model)
    result = ir.to_proto(model)
    _reveal_sparse_tensors(result)
    result.graph.ClearField("value_info")
    return result


def with_per_channel_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model, converted to a newer opset if its own has no scales for each channel."""
    versions = [x.version for x in proto.opset_import if x.domain in ("", "ai.onnx")]
    if max(versions, default=0) >= _PER_CHANNEL_OPSET:
        return proto
    try:
        return onnx.version_converter.convert_version(proto, _PER_CHANNEL_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise pyweb.ModelError(f"qdq needs opset 13, and converting failed: {error}") from None


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, and all the graphs nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _attributes(proto: onnx.ModelProto) -> list[onnx.AttributeProto]:
    return [x for graph in _graphs(proto.graph) for node in graph.node for x in node.attribute]


def _with_sparse_tensors_hidden(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model with each sparse tensor as a Constant node that holds opaque bytes.

    onnx-ir cannot represent a sparse tensor. A model that has none is not copied.
    """
    in_nodes = any(x.name == "sparse_value" for x in _attributes(proto))
    if not in_nodes and not any(graph.sparse_initializer for graph in _graphs(proto.graph)):
        return proto
    proto = copy.deepcopy(proto)
    for graph in _graphs(proto.graph):
        for sparse in graph.sparse_initializer:
            constant = helper.make_node("Constant", [], [sparse.values.name], sparse_value=sparse)
            graph.node.insert(0, constant)
        graph.ClearField("sparse_initializer")
    for attribute in _attributes(proto):
        if attribute.name == "sparse_value":
            data = np.frombuffer(attribute.SerializeToString(), np.uint8)
            attribute.CopyFrom(helper.make_attribute(_HIDDEN, numpy_helper.from_array(data)))
    return proto


def _reveal_sparse_tensors(proto: onnx.ModelProto) -> None:
    for attribute in _attributes(proto):
        if attribute.name == _HIDDEN:
            attribute.ParseFromString(attribute.t.raw_data)
