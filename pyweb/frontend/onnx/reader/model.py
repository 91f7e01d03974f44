"""Reads a ModelProto into a `Graph`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyweb.errors import Error, InputError, ModelError, UnsupportedError
from pyweb.frontend.onnx.graph import Graph, LocalFunction, Node, Reference, ValueInfo, private_name
from pyweb.frontend.onnx.reader.order import topological_order
from pyweb.frontend.onnx.reader.schema import (
    AttributeProto,
    AttributeType,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
)
from pyweb.frontend.onnx.reader.tensors import (
    read_entries,
    read_sparse_tensor,
    read_tensor,
    read_weight,
)
from pyweb.frontend.onnx.reader.wire import Extent, Message, WireError, skim
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray
from pyweb.sources.blob import Blob
from pyweb.sources.source import Source

_LOOKALIKES = {  # files that are often mistaken for a model, by their first bytes
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with git lfs pull",
    b"<": "it is an HTML or XML page. Use the address of the file itself",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint. Export it to ONNX",
    b"{": "it is JSON",
}
_PATH_TO_WEIGHTS = (ModelProto.GRAPH, GraphProto.INITIALIZER, TensorProto.RAW_DATA)
_DEEPEST = 32  # graphs within graphs, or types within types


async def read_model(source: Source, given: Mapping[str, Array] | None = None) -> Graph:
    """Returns the source's model, with its large weights unread. An invalid one raises an error.

    `given` replaces initializers by their names.
    """
    blob = await source.fetch()
    try:
        graph = await _parse(blob, source, given or {})
    except ModelError:
        await source.conclude(valid=False)
        raise
    await source.conclude(valid=True)
    return graph


async def _parse(blob: Blob, source: Source, given: Mapping[str, Array]) -> Graph:
    try:
        return await _model(await skim(Extent(blob, 0, blob.size), _PATH_TO_WEIGHTS), source, given)
    except WireError as error:
        start = bytes(await blob.read(0, 64)).removeprefix(b"\xef\xbb\xbf").lstrip()
        hints = [hint for magic, hint in _LOOKALIKES.items() if start.startswith(magic)]
        fallback = str(error) if blob.size else "it is empty"
        reason = hints[0] if hints else fallback
        raise ModelError(f"{source.name} is not valid ONNX: {reason}.") from None


async def _model(model: Message, source: Source, given: Mapping[str, Array]) -> Graph:
    if ModelProto.GRAPH not in model:
        raise WireError("it holds no graph")
    versions = _opset_versions(model.messages(ModelProto.OPSET_IMPORT))
    # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
    context = _Context(
        source, versions, overridable=model.integer(ModelProto.IR_VERSION) >= 4, given=given
    )
    graph_message = model.message(ModelProto.GRAPH)
    graph = await _graph(graph_message, context)
    for value in graph.inputs:
        if value.dtype is None:
            raise ModelError(f"input {value.name!r} has no type.")
    if not graph.outputs:
        raise ModelError(f"{source.name} has no outputs.")
    functions = {}
    for function in model.messages(ModelProto.FUNCTIONS):
        key = _domain(function.text(FunctionProto.DOMAIN)), function.text(FunctionProto.NAME)
        functions[key] = await _function(function, source)
    return replace(_sort_nodes(graph), functions=functions, about=_metadata(model, graph_message))


def _metadata(model: Message, graph: Message) -> dict[str, Any]:
    """Returns the fields of onnxruntime's `ModelMetadata`, with its default for the version."""
    has_version = ModelProto.MODEL_VERSION in model
    return {
        "producer_name": model.text(ModelProto.PRODUCER_NAME),
        "graph_name": graph.text(GraphProto.NAME),
        "domain": model.text(ModelProto.DOMAIN),
        "description": model.text(ModelProto.DOC_STRING),
        "graph_description": graph.text(GraphProto.DOC_STRING),
        "version": model.integer(ModelProto.MODEL_VERSION) if has_version else 2**63 - 1,
        "custom_metadata_map": read_entries(model.messages(ModelProto.METADATA_PROPS)),
    }


@dataclass(frozen=True)
class _Context:
    source: Source
    versions: dict[str, int]  # of the operator sets, by domain
    overridable: bool = False  # whether an initializer that is listed as an input can be fed
    given: Mapping[str, Array] = field(default_factory=dict)
    depth: int = 0  # how many graphs lie around this one


def _opset_versions(imports: list[Message]) -> dict[str, int]:
    return {
        _domain(entry.text(OperatorSetIdProto.DOMAIN)): entry.integer(OperatorSetIdProto.VERSION)
        for entry in imports
    }


async def _initializer(tensor: Message, context: _Context) -> Array | LazyArray:
    name = tensor.text(TensorProto.NAME)
    if name not in context.given:
        return await read_weight(tensor, context.source)
    dtype = dtypes.from_code(tensor.integer(TensorProto.DATA_TYPE))
    return _replacement(name, dtype, tensor.integers(TensorProto.DIMS).tolist(), context)


def _replacement(name: str, dtype: dtypes.DType, shape: list[int], context: _Context) -> Array:
    """Returns the array that was given for an initializer of this type and shape."""
    array = context.given[name]
    if (array.dtype, list(array.shape)) != (dtype.numpy, shape):
        raise InputError(
            f"the initializer {name!r} is {dtype} {shape}, but {dtypes.describe(array)} was added."
        )
    return array


def _with_given_value(node: Node, context: _Context) -> Node:
    """Replaces the value of a Constant node, which onnxruntime treats as an initializer."""
    if node.op_type != "Constant" or node.domain or not set(node.outputs) & set(context.given):
        return node
    name, old = node.outputs[0], node.attributes.get("value")
    if old is None:
        return replace(node, attributes={"value": context.given[name]})
    new = _replacement(name, dtypes.of(old.dtype), list(old.shape), context)
    return replace(node, attributes={"value": new})


async def _graph(graph: Message, context: _Context) -> Graph:
    if context.depth > _DEEPEST:
        raise ModelError(f"graphs are nested more than {_DEEPEST} deep.")
    constants = {
        tensor.text(TensorProto.NAME): await _initializer(tensor, context)
        for tensor in graph.messages(GraphProto.INITIALIZER)
    }
    for sparse in graph.messages(GraphProto.SPARSE_INITIALIZER):
        dense = await read_sparse_tensor(sparse, context.source)
        name = sparse.message(SparseTensorProto.VALUES).text(TensorProto.NAME)
        if name in context.given:
            dense = _replacement(name, dtypes.of(dense.dtype), list(dense.shape), context)
        constants[name] = dense
    cannot_be_fed = {} if context.overridable else constants
    inputs = [
        _value_info(value, "input")
        for value in graph.messages(GraphProto.INPUT)
        if value.text(ValueInfoProto.NAME) not in cannot_be_fed
    ]
    outputs = [_value_info(value, "output") for value in graph.messages(GraphProto.OUTPUT)]
    read = await _nodes(graph.messages(GraphProto.NODE), context)
    nodes = [_with_given_value(node, context) for node in read]
    return Graph(
        inputs=tuple(inputs), outputs=tuple(outputs), nodes=tuple(nodes), constants=constants
    )


def _given_names(graph: Graph) -> set[str]:
    """Returns the names that a graph has before any node runs."""
    return {*graph.constants, *(value.name for value in graph.inputs)}


def _sort_nodes(graph: Graph) -> Graph:
    outputs = [value.name for value in graph.outputs]
    return replace(graph, nodes=topological_order(graph.nodes, _given_names(graph), outputs))


def _capture_outer_values(node: Node) -> Node:
    """Makes the outer values that a node's subgraphs read into inputs of the node and of each."""
    names: dict[str, None] = {}  # an ordered set
    defined = {}
    for graph in node.subgraphs.values():
        defined[graph] = _given_names(graph) | {
            name for inner in graph.nodes for name in inner.outputs
        }
        read = [
            *(name for inner in graph.nodes for name in inner.inputs),
            *(x.name for x in graph.outputs),
        ]
        names |= {name: None for name in read if name and name not in defined[graph]}

    def close(graph: Graph) -> Graph:
        # All subgraphs take the same values. One that defines such a name itself ignores the input.
        added = [ValueInfo(private_name(x) if x in defined[graph] else x) for x in names]
        return _sort_nodes(replace(graph, inputs=(*graph.inputs, *added)))

    return replace(node.with_subgraphs(close), inputs=(*node.inputs, *names), captured=len(names))


async def _function(function: Message, source: Source) -> LocalFunction:
    inputs, outputs = function.texts(FunctionProto.INPUT), function.texts(FunctionProto.OUTPUT)
    context = _Context(source, _opset_versions(function.messages(FunctionProto.OPSET_IMPORT)))
    nodes = await _nodes(function.messages(FunctionProto.NODE), context)
    defaults = await _attributes(function.messages(FunctionProto.ATTRIBUTE_PROTO), context)
    return LocalFunction(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        defaults=defaults,
        nodes=topological_order(nodes, set(inputs), outputs),
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


async def _nodes(messages: list[Message], context: _Context) -> list[Node]:
    nodes = []
    for message in messages:
        domain = _domain(message.text(NodeProto.DOMAIN))
        outputs = tuple(message.texts(NodeProto.OUTPUT))
        if not domain and domain not in context.versions:
            raise ModelError(f"{context.source.name} does not say which ONNX opset it uses.")
        attributes = await _attributes(message.messages(NodeProto.ATTRIBUTE), context)
        node = Node(
            op_type=message.text(NodeProto.OP_TYPE),
            inputs=tuple(message.texts(NodeProto.INPUT)),
            outputs=outputs,
            attributes=attributes,
            domain=domain,
            version=context.versions.get(domain, 1),
            name=message.text(NodeProto.NAME) or next(filter(None, outputs), ""),
        )
        nodes.append(_capture_outer_values(node) if node.subgraphs else node)
    return nodes


async def _attributes(messages: list[Message], context: _Context) -> dict[str, Any]:
    return {
        message.text(AttributeProto.NAME): await _attribute(message, context)
        for message in messages
    }


async def _attribute(attribute: Message, context: _Context) -> Any:
    source = context.source
    if referenced := attribute.text(AttributeProto.REF_ATTR_NAME):
        return Reference(referenced)
    match attribute.integer(AttributeProto.TYPE):
        case AttributeType.UNDEFINED:
            raise ModelError(f"attribute {attribute.text(AttributeProto.NAME)!r} has no type.")
        case AttributeType.FLOAT:
            return attribute.real(AttributeProto.F)
        case AttributeType.INT:
            return attribute.integer(AttributeProto.I)
        case AttributeType.STRING:
            return attribute.text(AttributeProto.S)
        case AttributeType.TENSOR:
            return await read_tensor(attribute.message(AttributeProto.T), source)
        case AttributeType.GRAPH:
            inner = replace(context, overridable=False, depth=context.depth + 1)
            return await _graph(attribute.message(AttributeProto.G), inner)
        case AttributeType.FLOATS:
            return attribute.reals(AttributeProto.FLOATS).tolist()
        case AttributeType.INTS:
            return attribute.integers(AttributeProto.INTS).tolist()
        case AttributeType.STRINGS:
            return attribute.texts(AttributeProto.STRINGS)
        case AttributeType.SPARSE_TENSOR:
            return await read_sparse_tensor(attribute.message(AttributeProto.SPARSE_TENSOR), source)
    return attribute  # a type, which decides nothing at run time


def _value_info(value: Message, role: str) -> ValueInfo:
    """Reads a ValueInfoProto. `role` is "input" or "output", for messages."""
    name, kind = value.text(ValueInfoProto.NAME), value.message(ValueInfoProto.TYPE)
    try:
        containers, kind = _unwrap_containers(kind)
        if TypeProto.SPARSE_TENSOR_TYPE in kind:
            raise UnsupportedError("sparse tensors are supported as initializers only")
        tensor = kind.message(TypeProto.TENSOR_TYPE)
        code = tensor.integer(TypeProto.ELEM_TYPE)
        dtype = dtypes.from_code(code) if code else None
    except Error as error:
        raise type(error)(f"{role} {name!r}: {error}.") from None
    axes = tensor.message(TypeProto.SHAPE).messages(TensorShapeProto.DIM)
    return ValueInfo(
        name,
        dtype,
        shape=tuple(map(_axis, axes)) if TypeProto.SHAPE in tensor else None,
        containers=containers,
        denotations=tuple(axis.text(TensorShapeProto.DENOTATION) for axis in axes),
    )


def _unwrap_containers(kind: Message) -> tuple[tuple[str, ...], Message]:
    """Returns a TypeProto's containers, as `ValueInfo` spells them, and the type inside them."""
    containers: list[str] = []
    while len(containers) <= _DEEPEST:
        if TypeProto.MAP_TYPE in kind:
            map_type = kind.message(TypeProto.MAP_TYPE)
            key_type = dtypes.from_code(map_type.integer(TypeProto.KEY_TYPE))
            containers.append(f"map({key_type.onnx_name}")
            kind = map_type.message(TypeProto.VALUE_TYPE)
        elif TypeProto.SEQUENCE_TYPE in kind:
            containers.append("seq")
            kind = kind.message(TypeProto.SEQUENCE_TYPE).message(TypeProto.ELEM_TYPE)
        elif TypeProto.OPTIONAL_TYPE in kind:
            containers.append("optional")
            kind = kind.message(TypeProto.OPTIONAL_TYPE).message(TypeProto.ELEM_TYPE)
        else:
            break
    return tuple(containers), kind


def _axis(axis: Message) -> int | str | None:
    """Returns an axis's size, or else its name. Some converters write a dynamic axis as -1."""
    size = axis.integer(TensorShapeProto.DIM_VALUE)
    if TensorShapeProto.DIM_VALUE in axis and size >= 0:
        return size
    return axis.text(TensorShapeProto.DIM_PARAM) or None
