"""ModelProto to `Graph`. The numbers are the field numbers of `onnx.proto`."""

from typing import Any

from pyweb.errors import Error, ModelError, UnsupportedError
from pyweb.model.graph import Function, Graph, Node, Reference, ValueInfo
from pyweb.model.order import in_order
from pyweb.model.tensors import NAME, RAW, read_sparse_tensor, read_tensor, read_weight
from pyweb.model.wire import Extent, Message, WireError, skim
from pyweb.sources.blob import Blob
from pyweb.sources.source import Source
from pyweb.tensor import dtypes

_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with git lfs pull",
    b"<": "it is an HTML or XML page. Use the address of the file itself",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint. Export it to ONNX",
    b"{": "it is JSON",
}
_WEIGHTS = (7, 5, RAW)  # the graph, its initializers, their bytes
_OTHER_TYPES = {4: "a sequence", 5: "a map", 8: "a sparse tensor", 9: "an optional"}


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
    graph = model.message(7)
    constants = {
        tensor.text(NAME): await read_weight(tensor, source) for tensor in graph.messages(5)
    }
    for sparse in graph.messages(15):
        constants[sparse.message(1).text(NAME)] = await read_sparse_tensor(sparse, source)
    # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
    listed = constants if model.integer(1) < 4 else {}
    inputs = [_value(value, "input") for value in graph.messages(11) if value.text(1) not in listed]
    for value in inputs:
        if value.dtype is None:
            raise ModelError(f"input {value.name!r} has no type.")
    outputs = [_value(value, "output") for value in graph.messages(12)]
    if not outputs:
        raise ModelError(f"{source.name} has no outputs.")
    nodes = await _nodes(graph.messages(1), model.messages(8), source)
    given = {*constants, *(value.name for value in inputs)}
    ordered = in_order(nodes, given, [value.name for value in outputs])
    functions = {
        (_domain(function.text(10)), function.text(1)): await _function(function, source)
        for function in model.messages(25)
    }
    return Graph(tuple(inputs), tuple(outputs), ordered, constants, functions)


async def _function(function: Message, source: Source) -> Function:
    inputs, outputs = function.texts(4), function.texts(5)
    nodes = await _nodes(function.messages(7), function.messages(9), source)
    defaults = await _attributes(function.messages(11), source)
    return Function(tuple(inputs), tuple(outputs), defaults, in_order(nodes, set(inputs), outputs))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


async def _nodes(messages: list[Message], imports: list[Message], source: Source) -> list[Node]:
    versions = {_domain(entry.text(1)): entry.integer(2) for entry in imports}
    nodes = []
    for message in messages:
        domain, outputs = _domain(message.text(7)), tuple(message.texts(2))
        if not domain and domain not in versions:
            raise ModelError(f"{source.name} does not say which ONNX opset it uses.")
        attributes = await _attributes(message.messages(5), source)
        name = message.text(3) or next(filter(None, outputs), "")
        inputs, version = tuple(message.texts(1)), versions.get(domain, 1)
        nodes.append(Node(message.text(4), inputs, outputs, attributes, domain, version, name))
    return nodes


async def _attributes(messages: list[Message], source: Source) -> dict[str, Any]:
    return {message.text(1): await _attribute(message, source) for message in messages}


async def _attribute(attribute: Message, source: Source) -> Any:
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
        case 6:
            return attribute.reals(7).tolist()
        case 7:
            return attribute.integers(8).tolist()
        case 8:
            return attribute.texts(9)
        case 11:
            return await read_sparse_tensor(attribute.message(22), source)
    return attribute  # a subgraph or a type, which only operators that pyweb lacks take


def _value(value: Message, role: str) -> ValueInfo:
    name, kind = value.text(1), value.message(2)
    for field, what in _OTHER_TYPES.items():
        if field in kind:
            raise UnsupportedError(f"{role} {name!r} is {what}; only tensors are supported.")
    tensor = kind.message(1)
    try:
        dtype = dtypes.from_code(tensor.integer(1)) if tensor.integer(1) else None
    except Error as error:
        raise type(error)(f"{role} {name!r}: {error}.") from None
    shape = tuple(map(_axis, tensor.message(2).messages(1))) if 2 in tensor else None
    return ValueInfo(name, dtype, shape)


def _axis(axis: Message) -> int | str | None:
    """Some converters write a dynamic axis as -1."""
    return axis.integer(1) if 1 in axis and axis.integer(1) >= 0 else axis.text(2) or None
