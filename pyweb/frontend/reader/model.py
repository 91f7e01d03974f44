"""ModelProto to `Graph`. The numbers are the field numbers of `onnx.proto`."""

from dataclasses import dataclass, replace
from typing import Any

from pyweb.errors import Error, ModelError, UnsupportedError
from pyweb.frontend.graph import Graph, LocalFunction, Node, Reference, ValueInfo, private_name
from pyweb.frontend.reader.order import in_order
from pyweb.frontend.reader.tensors import NAME, RAW, read_sparse_tensor, read_tensor, read_weight
from pyweb.frontend.reader.wire import Extent, Message, WireError, skim
from pyweb.ir import dtypes
from pyweb.sources.blob import Blob
from pyweb.sources.source import Source

_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with git lfs pull",
    b"<": "it is an HTML or XML page. Use the address of the file itself",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint. Export it to ONNX",
    b"{": "it is JSON",
}
_WEIGHTS = (7, 5, RAW)  # the graph, its initializers, their bytes
_DEEPEST = 32  # graphs within graphs, or types within types


async def read_model(source: Source) -> Graph:
    blob = await source.fetch()
    try:
        graph = await _parsed(blob, source)
    except ModelError:
        await source.conclude(valid=False)
        raise
    await source.conclude(valid=True)
    return graph


async def _parsed(blob: Blob, source: Source) -> Graph:
    try:
        return await _model(await skim(Extent(blob, 0, blob.size), _WEIGHTS), source)
    except WireError as error:
        start = bytes(await blob.read(0, 64)).removeprefix(b"\xef\xbb\xbf").lstrip()
        hints = [hint for magic, hint in _LOOKALIKES.items() if start.startswith(magic)]
        reason = hints[0] if hints else error if blob.size else "it is empty"
        raise ModelError(f"{source.name} is not valid ONNX: {reason}.") from None


async def _model(model: Message, source: Source) -> Graph:
    if 7 not in model:
        raise WireError("it holds no graph")
    # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
    context = _Context(source, _versions(model.messages(8)), overridable=model.integer(1) >= 4)
    graph = await _graph(whole := model.message(7), context)
    for value in graph.inputs:
        if value.dtype is None:
            raise ModelError(f"input {value.name!r} has no type.")
    if not graph.outputs:
        raise ModelError(f"{source.name} has no outputs.")
    functions = {
        (_domain(function.text(10)), function.text(1)): await _function(function, source)
        for function in model.messages(25)
    }
    return replace(_ordered(graph), functions=functions, about=_about(model, whole))


def _about(model: Message, graph: Message) -> dict[str, Any]:
    return {
        "producer_name": model.text(2),
        "graph_name": graph.text(2),
        "domain": model.text(4),
        "description": model.text(6),
        "graph_description": graph.text(10),
        "version": model.integer(5) if 5 in model else 2**63 - 1,  # as onnxruntime has it
        "custom_metadata_map": {entry.text(1): entry.text(2) for entry in model.messages(14)},
    }


@dataclass(frozen=True)
class _Context:
    source: Source
    versions: dict[str, int]
    overridable: bool = False
    depth: int = 0


def _versions(imports: list[Message]) -> dict[str, int]:
    return {_domain(entry.text(1)): entry.integer(2) for entry in imports}


async def _graph(graph: Message, context: _Context) -> Graph:
    if context.depth > _DEEPEST:
        raise ModelError(f"graphs are nested more than {_DEEPEST} deep.")
    source = context.source
    constants = {
        tensor.text(NAME): await read_weight(tensor, source) for tensor in graph.messages(5)
    }
    for sparse in graph.messages(15):
        constants[sparse.message(1).text(NAME)] = await read_sparse_tensor(sparse, source)
    listed = {} if context.overridable else constants
    inputs = [_value(value, "input") for value in graph.messages(11) if value.text(1) not in listed]
    outputs = [_value(value, "output") for value in graph.messages(12)]
    nodes = await _nodes(graph.messages(1), context)
    return Graph(tuple(inputs), tuple(outputs), tuple(nodes), constants)


def _given(graph: Graph) -> set[str]:
    return {*graph.constants, *(value.name for value in graph.inputs)}


def _ordered(graph: Graph) -> Graph:
    outputs = [value.name for value in graph.outputs]
    return replace(graph, nodes=in_order(graph.nodes, _given(graph), outputs))


def _closed(node: Node) -> Node:
    """Turns what a node's subgraphs read from outside into inputs."""
    names: dict[str, None] = {}
    defined = {}
    for graph in node.subgraphs.values():
        defined[graph] = _given(graph) | {name for inner in graph.nodes for name in inner.outputs}
        read = [
            *(name for inner in graph.nodes for name in inner.inputs),
            *(x.name for x in graph.outputs),
        ]
        names |= {name: None for name in read if name and name not in defined[graph]}

    def close(graph: Graph) -> Graph:
        added = [ValueInfo(private_name(x) if x in defined[graph] else x) for x in names]
        return _ordered(replace(graph, inputs=(*graph.inputs, *added)))

    return replace(node.with_subgraphs(close), inputs=(*node.inputs, *names), captured=len(names))


async def _function(function: Message, source: Source) -> LocalFunction:
    inputs, outputs = function.texts(4), function.texts(5)
    context = _Context(source, _versions(function.messages(9)))
    nodes = await _nodes(function.messages(7), context)
    defaults = await _attributes(function.messages(11), context)
    return LocalFunction(
        tuple(inputs), tuple(outputs), defaults, in_order(nodes, set(inputs), outputs)
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


async def _nodes(messages: list[Message], context: _Context) -> list[Node]:
    nodes = []
    for message in messages:
        domain, outputs = _domain(message.text(7)), tuple(message.texts(2))
        if not domain and domain not in context.versions:
            raise ModelError(f"{context.source.name} does not say which ONNX opset it uses.")
        attributes = await _attributes(message.messages(5), context)
        name = message.text(3) or next(filter(None, outputs), "")
        inputs, version = tuple(message.texts(1)), context.versions.get(domain, 1)
        node = Node(message.text(4), inputs, outputs, attributes, domain, version, name)
        nodes.append(_closed(node) if node.subgraphs else node)
    return nodes


async def _attributes(messages: list[Message], context: _Context) -> dict[str, Any]:
    return {message.text(1): await _attribute(message, context) for message in messages}


async def _attribute(attribute: Message, context: _Context) -> Any:
    source = context.source
    if attribute.text(21):
        return Reference(attribute.text(21))
    match attribute.integer(20):
        case 0:
            raise ModelError(f"attribute {attribute.text(1)!r} has no type.")
        case 1:
            return attribute.real(2)
        case 2:
            return attribute.integer(3)
        case 3:
            return attribute.text(4)
        case 4:
            return await read_tensor(attribute.message(5), source)
        case 5:
            inner = replace(context, overridable=False, depth=context.depth + 1)
            return await _graph(attribute.message(6), inner)
        case 6:
            return attribute.reals(7).tolist()
        case 7:
            return attribute.integers(8).tolist()
        case 8:
            return attribute.texts(9)
        case 11:
            return await read_sparse_tensor(attribute.message(22), source)
    return attribute  # a type, which decides nothing at run time


def _value(value: Message, role: str) -> ValueInfo:
    name, kind = value.text(1), value.message(2)
    containers: list[str] = []
    try:
        while len(containers) <= _DEEPEST and (4 in kind or 5 in kind or 9 in kind):
            if 5 in kind:
                containers.append(f"map({dtypes.from_code(kind.message(5).integer(1)).onnx_name}")
                kind = kind.message(5).message(2)
            else:
                containers.append("seq" if 4 in kind else "optional")
                kind = kind.message(4 if 4 in kind else 9).message(1)
        if 8 in kind:
            raise UnsupportedError("sparse tensors are supported as initializers only")
        tensor = kind.message(1)
        dtype = dtypes.from_code(tensor.integer(1)) if tensor.integer(1) else None
    except Error as error:
        raise type(error)(f"{role} {name!r}: {error}.") from None
    shape = tuple(map(_axis, tensor.message(2).messages(1))) if 2 in tensor else None
    denotations = tuple(axis.text(3) for axis in tensor.message(2).messages(1))
    return ValueInfo(name, dtype, shape, tuple(containers), denotations)


def _axis(axis: Message) -> int | str | None:
    """Some converters write a dynamic axis as -1."""
    return axis.integer(1) if 1 in axis and axis.integer(1) >= 0 else axis.text(2) or None
