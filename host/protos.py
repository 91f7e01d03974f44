"""Helpers for the commands that read or rewrite a ModelProto."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

import pyweb
from pyweb.api.inspection import Inspector


def loaded(session: pyweb.InferenceSession) -> onnx.ModelProto:
    """Returns the session's model, with its weights in memory."""
    try:
        return onnx.load(str(Inspector(session).model_path()), format="protobuf")
    except (onnx.checker.ValidationError, ValueError) as error:
        raise pyweb.ModelError(f"onnx cannot load the model: {error}") from None


def external_files(path: Path) -> set[Path]:
    """Returns the files of weights that a model refers to, whether or not pyweb can run it."""
    found = set()
    messages: list[Any] = [onnx.load(path, format="protobuf", load_external_data=False)]
    while messages:
        message = messages.pop()
        if isinstance(message, onnx.TensorProto):
            found |= {path.parent / x.value for x in message.external_data if x.key == "location"}
            continue
        for field, value in message.ListFields():
            if field.message_type:
                messages += [value] if isinstance(value, Message) else value
    return found


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """Returns a copy that yields these values, which may be any of its graph's."""
    declared = {value.name: value for value in model.graph.output}
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    del changed.graph.output[:]
    changed.graph.output.extend(declared.get(x) or onnx.ValueInfoProto(name=x) for x in names)
    return changed


def read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Yields a node's inputs, and all names that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in (x.g for x in node.attribute if x.HasField("g")):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from read_by(inner)


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Replaces a graph's nodes by those of `nodes` that its outputs need, in topological order."""
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(read_by(node))
            kept.append(node)
    unused = {x.name for x in graph.initializer} - needed
    fields: list[Any] = [graph.initializer, graph.input]
    for field in fields:
        for index in reversed([i for i, x in enumerate(field) if x.name in unused]):
            del field[index]
    before = len(graph.node)
    graph.node.extend(reversed(kept))
    del graph.node[:before]
    del graph.value_info[:]
