"""Reads what `torch.onnx.export` has recorded in a file about the module that it exported.

Since PyTorch 2.9 its default exporter lists the module's parameters, and notes on each node the
ATen call that it came from. That tells which parameters its optimizer has merged or folded.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pyweb.frontend.onnx.reader.schema import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from pyweb.frontend.onnx.reader.tensors import read_entries
from pyweb.frontend.onnx.reader.wire import Extent, skim
from pyweb.sources.source import Source

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_CALL, _SCOPES = "pkg.torch.onnx.fx_node", "pkg.torch.onnx.name_scopes"
_FOLDED, _RULE = "pkg.onnxscript.optimizer.folded_from", "pkg.onnxscript.rewriter.rule_name"
_INPUT = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'", re.MULTILINE)
_QUOTED = re.compile(r"'([^']*)'")


@dataclass(frozen=True, kw_only=True)
class Call:
    """The ATen call that a node came from."""

    module: str  # the name of the innermost module that made it
    reads: tuple[str, ...]  # the module's own names for the tensors among its arguments
    is_linear: bool
    is_rewritten: bool  # whether the exporter's optimizer has made the node


@dataclass(frozen=True, kw_only=True)
class TorchRecord:
    parameters: tuple[str, ...]
    others: frozenset[str]  # the buffers and the constant tensors
    calls: Mapping[str, Call]  # by the node's first output
    folded: Mapping[str, frozenset[str]]  # what each folded initializer was computed from


async def read_torch_record(source: Source) -> TorchRecord | None:
    """Returns the record of a valid model, if it has one."""
    blob = await source.fetch()
    path = ModelProto.GRAPH, GraphProto.INITIALIZER, TensorProto.RAW_DATA
    graph = (await skim(Extent(blob, 0, blob.size), path)).message(ModelProto.GRAPH)
    signature = read_entries(graph.messages(GraphProto.METADATA_PROPS)).get(_SIGNATURE, "")
    if not (inputs := _INPUT.findall(signature)):
        return None
    names = {argument: name for argument, _, name in inputs}
    calls, folded = {}, {}
    for node in graph.messages(GraphProto.NODE):
        notes = read_entries(node.messages(NodeProto.METADATA_PROPS))
        call, scopes = notes.get(_CALL, ""), _QUOTED.findall(notes.get(_SCOPES, ""))
        calls[next(iter(node.texts(NodeProto.OUTPUT)), "")] = Call(
            module=scopes[-2] if len(scopes) > 1 else "",
            reads=tuple(names[x] for x in re.findall(r"%(\w+)", call) if x in names),
            is_linear="aten.linear." in call,
            is_rewritten=_RULE in notes,
        )
    for value in graph.messages(GraphProto.VALUE_INFO):
        if listed := read_entries(value.messages(ValueInfoProto.METADATA_PROPS)).get(_FOLDED):
            folded[value.text(ValueInfoProto.NAME)] = frozenset(_QUOTED.findall(listed))
    return TorchRecord(
        parameters=tuple(name for _, kind, name in inputs if kind == "PARAMETER"),
        others=frozenset(name for _, kind, name in inputs if kind != "PARAMETER"),
        calls=calls,
        folded=folded,
    )
