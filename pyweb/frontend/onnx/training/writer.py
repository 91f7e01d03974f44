"""Writes a model again with some weights changed, copying all else from its file as it is."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, TypeAlias

from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.reader.schema import (
    AttributeProto,
    DataLocation,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
)
from pyweb.frontend.onnx.reader.tensors import stored_bytes
from pyweb.frontend.onnx.reader.wire import Extent, Message, fields_in, skim
from pyweb.frontend.onnx.training.adapters import Adapter, adapter_nodes
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.sources.source import Source

Piece: TypeAlias = bytes | Extent

_AT_ONCE = 2**23  # bytes that are copied
_LARGEST_FILE = 2**31 - 1  # of Protocol Buffers


def _varint(value: int) -> bytes:
    digits = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])


def _size(pieces: Sequence[Piece]) -> int:
    return sum(len(x) if isinstance(x, bytes) else x.end - x.start for x in pieces)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _nested(field: int, *pieces: Piece) -> list[Piece]:
    return [_varint(field << 3 | 2) + _varint(_size(pieces)), *pieces]


def _text(field: int, text: str) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(text.encode())) + text.encode()


def _node(node: Node) -> list[Piece]:
    names = [(NodeProto.INPUT, x) for x in node.inputs] + [(NodeProto.OUTPUT, node.outputs[0])]
    names += [(NodeProto.NAME, node.name), (NodeProto.OP_TYPE, node.op_type)]
    return _nested(GraphProto.NODE, *(_text(*pair) for pair in names))


@dataclass(frozen=True, kw_only=True)
class Changes:
    weights: Mapping[str, Array]  # initializers to replace or add, also in place of an Identity
    overrides: Mapping[str, Array]  # initializers to replace, where the model has them
    adapters: Sequence[Adapter]  # those that become nodes


# Rewrites a field's payload. It returns None to keep the field, and no pieces to drop it.
_Rule: TypeAlias = Callable[[int, Extent], Awaitable[list[Piece] | None]]


async def _mapped(message: Extent, rules: Mapping[int, _Rule]) -> list[Piece]:
    """Returns a message's fields, with those that have a rule rewritten."""
    pieces = list[Piece]()
    async for number, whole, content in fields_in(message):
        changed = await rules[number](number, content) if number in rules else None
        pieces += [whole] if changed is None else changed
    return pieces


def _within(rules: Mapping[int, _Rule]) -> _Rule:
    async def rule(number: int, content: Extent) -> list[Piece]:
        return _nested(number, *await _mapped(content, rules))

    return rule


async def _parsed(content: Extent) -> Message:
    return await skim(content, [TensorProto.RAW_DATA])


class _Rewriter:
    """Makes the pieces of a new model, which runs for inference and needs no other model's files.

    With a `location`, the tensors that it writes go into `data` instead.
    """

    def __init__(self, source: Source, changes: Changes, location: str | None) -> None:
        self._source, self._changes, self._location = source, changes, location
        self._unwritten = dict(changes.weights)
        self._adapters = {x.result: x for x in changes.adapters}
        self.data: list[Piece] = []
        sparse = dict.fromkeys((SparseTensorProto.VALUES, SparseTensorProto.INDICES), self._own)
        self._in_sparse_tensor = _within(sparse)
        self._in_graph: dict[int, _Rule] = {
            GraphProto.NODE: self._node,
            GraphProto.INITIALIZER: self._initializer,
            GraphProto.SPARSE_INITIALIZER: self._sparse_initializer,
        }
        self._in_attribute = _within(
            {
                AttributeProto.T: self._own,
                AttributeProto.G: _within(self._in_graph),
                AttributeProto.SPARSE_TENSOR: self._in_sparse_tensor,
            }
        )

    async def model(self) -> list[Piece]:
        blob = await self._source.fetch()
        in_function: dict[int, _Rule] = {
            FunctionProto.NODE: self._node,
            FunctionProto.ATTRIBUTE_PROTO: self._in_attribute,
        }
        rules = {ModelProto.GRAPH: self._main_graph, ModelProto.FUNCTIONS: _within(in_function)}
        return await _mapped(Extent(blob, 0, blob.size), rules)

    async def _main_graph(self, number: int, content: Extent) -> list[Piece]:
        pieces = await _mapped(content, self._in_graph | {GraphProto.NODE: self._main_node})
        for name, array in self._unwritten.items():
            pieces += self._array(GraphProto.INITIALIZER, name, array)
        return _nested(number, *pieces)

    async def _initializer(self, number: int, content: Extent) -> list[Piece] | None:
        name = (await _parsed(content)).text(TensorProto.NAME)
        array = self._unwritten.pop(name, self._changes.overrides.get(name))
        if array is None:
            return await self._own(number, content)
        return self._array(number, name, array)

    async def _sparse_initializer(self, number: int, content: Extent) -> list[Piece] | None:
        name = (await _parsed(content)).message(SparseTensorProto.VALUES).text(TensorProto.NAME)
        if name in self._unwritten:
            return self._array(GraphProto.INITIALIZER, name, self._unwritten.pop(name))
        return await self._in_sparse_tensor(number, content)

    async def _own(self, number: int, content: Extent) -> list[Piece] | None:
        """Returns a tensor with its external data inlined, or None if it has none."""
        message = await _parsed(content)
        if message.integer(TensorProto.DATA_LOCATION) != DataLocation.EXTERNAL:
            return None
        name, shape = message.text(TensorProto.NAME), message.integers(TensorProto.DIMS).tolist()
        data = await stored_bytes(message, self._source)
        return _nested(
            number, *self._tensor(name, message.integer(TensorProto.DATA_TYPE), shape, data)
        )

    def _array(self, number: int, name: str, array: Array) -> list[Piece]:
        dtype = dtypes.of(array.dtype)
        data = dtypes.to_bytes(dtypes.packed(array, dtype.packed) if dtype.packed else array)
        return _nested(number, *self._tensor(name, dtype.code, array.shape, data))

    def _tensor(self, name: str, code: int, shape: Sequence[int], data: Piece) -> list[Piece]:
        fields: list[Piece] = [_number(TensorProto.DIMS, size) for size in shape]
        fields += [_number(TensorProto.DATA_TYPE, code), _text(TensorProto.NAME, name)]
        if not self._location:
            return [*fields, *_nested(TensorProto.RAW_DATA, data)]
        entries = {"location": self._location, "offset": _size(self.data), "length": _size([data])}
        self.data += [data, bytes(-_size([data]) % 64)]
        for key, value in entries.items():
            pair = (
                _text(StringStringEntryProto.KEY, key),
                _text(StringStringEntryProto.VALUE, str(value)),
            )
            fields += _nested(TensorProto.EXTERNAL_DATA, *pair)
        return [*fields, _number(TensorProto.DATA_LOCATION, DataLocation.EXTERNAL)]

    async def _main_node(self, number: int, content: Extent) -> list[Piece]:
        """Returns a node with its adapter's after it, or nothing if an initializer replaces it."""
        message = await skim(content, [NodeProto.ATTRIBUTE])
        result = message.text(NodeProto.OUTPUT)
        if result in self._changes.weights:
            return []
        if not (adapter := self._adapters.get(result)):
            return await self._node(number, content)
        added = adapter_nodes(adapter, message.texts(NodeProto.INPUT)[0])
        kept = await _mapped(content, {NodeProto.OUTPUT: _dropped})
        product = _nested(number, *kept, _text(NodeProto.OUTPUT, added[-1].inputs[0]))
        return product + [piece for node in added for piece in _node(node)]

    async def _node(self, number: int, content: Extent) -> list[Piece]:
        """Returns a node without its training mode."""
        message = await skim(content, [NodeProto.ATTRIBUTE])
        is_standard = message.text(NodeProto.DOMAIN) in ("", "ai.onnx")
        op_type = message.text(NodeProto.OP_TYPE) if is_standard else ""
        rules, added = {NodeProto.ATTRIBUTE: self._in_attribute}, []
        if op_type == "Dropout":
            rules[NodeProto.INPUT] = _dropped
            added = [_text(NodeProto.INPUT, x) for x in message.texts(NodeProto.INPUT)[:2]]
        elif op_type == "BatchNormalization":
            rules = {NodeProto.ATTRIBUTE: _unless_training_mode, NodeProto.OUTPUT: _dropped}
            added = [_text(NodeProto.OUTPUT, message.texts(NodeProto.OUTPUT)[0])]
        return _nested(number, *await _mapped(content, rules), *added)


async def _dropped(number: int, content: Extent) -> list[Piece]:
    return []


async def _unless_training_mode(number: int, content: Extent) -> list[Piece] | None:
    return [] if (await _parsed(content)).text(AttributeProto.NAME) == "training_mode" else None


async def rewritten(
    source: Source, changes: Changes, *, location: str
) -> tuple[list[Piece], list[Piece]]:
    """Returns the pieces of the changed model.

    Those of the file `location` follow, which has the tensors only if one file cannot.
    """
    rewriter = _Rewriter(source, changes, None)
    if _size(model := await rewriter.model()) > _LARGEST_FILE:
        rewriter = _Rewriter(source, changes, location)
        model = await rewriter.model()
    return model, rewriter.data


async def _chunks(piece: Piece) -> AsyncIterator[bytes | memoryview]:
    if isinstance(piece, bytes):
        yield piece
        return
    for start in range(piece.start, piece.end, _AT_ONCE):
        yield await piece.blob.read(start, min(start + _AT_ONCE, piece.end))


async def write(file: BinaryIO, pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        async for chunk in _chunks(piece):
            file.write(chunk)
