"""Writes a model again with some weights changed, copying all else from its file as it is."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import BinaryIO, TypeAlias

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.adapters import Adapter, adapter_nodes
from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.reader.schema import (
    DataLocation,
    GraphProto,
    ModelProto,
    NodeProto,
    StringStringEntryProto,
    TensorProto,
)
from pyweb.frontend.onnx.reader.tensors import read_entries, stored_bytes
from pyweb.frontend.onnx.reader.wire import Extent, fields_in, parse, skim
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


class _Rewriter:
    """Makes the pieces of a new model. With a `location`, its tensors go into `data` instead."""

    def __init__(
        self,
        source: Source,
        weights: Mapping[str, Array],
        adapters: Sequence[Adapter],
        location: str | None,
    ) -> None:
        self._source, self._weights, self._location = source, dict(weights), location
        self._adapters = {x.result: x for x in adapters}
        self.data: list[Piece] = []

    async def model(self) -> list[Piece]:
        blob, pieces = await self._source.fetch(), list[Piece]()
        async for number, whole, content in fields_in(Extent(blob, 0, blob.size)):
            is_graph = number == ModelProto.GRAPH
            pieces += _nested(number, *await self._graph(content)) if is_graph else [whole]
        return pieces

    async def _graph(self, graph: Extent) -> list[Piece]:
        pieces = list[Piece]()
        async for number, whole, content in fields_in(graph):
            if number == GraphProto.INITIALIZER:
                pieces += await self._initializer(content) or [whole]
            elif number == GraphProto.NODE:
                pieces += await self._adapted(content) or [whole]
            else:
                pieces.append(whole)
        for name, array in self._weights.items():  # those that the model did not have
            pieces += self._tensor(
                name, dtypes.of(array.dtype).code, array.shape, dtypes.to_bytes(array)
            )
        return pieces

    async def _initializer(self, content: Extent) -> list[Piece]:
        """Returns an initializer that is changed, or lay in another file. Others give nothing."""
        message = await skim(content, [TensorProto.RAW_DATA])
        name, shape = message.text(TensorProto.NAME), message.integers(TensorProto.DIMS).tolist()
        data: Piece
        if name in self._weights:
            data = dtypes.to_bytes(self._weights.pop(name))
        elif read_entries(message.messages(TensorProto.EXTERNAL_DATA)):
            data = await stored_bytes(message, self._source)
        else:
            return []
        return self._tensor(name, message.integer(TensorProto.DATA_TYPE), shape, data)

    def _tensor(self, name: str, code: int, shape: Sequence[int], data: Piece) -> list[Piece]:
        fields: list[Piece] = [_number(TensorProto.DIMS, size) for size in shape]
        fields += [_number(TensorProto.DATA_TYPE, code), _text(TensorProto.NAME, name)]
        if not self._location:
            return _nested(GraphProto.INITIALIZER, *fields, *_nested(TensorProto.RAW_DATA, data))
        entries = {"location": self._location, "offset": _size(self.data), "length": _size([data])}
        self.data += [data, bytes(-_size([data]) % 64)]
        for key, value in entries.items():
            pair = (
                _text(StringStringEntryProto.KEY, key),
                _text(StringStringEntryProto.VALUE, str(value)),
            )
            fields += _nested(TensorProto.EXTERNAL_DATA, *pair)
        fields.append(_number(TensorProto.DATA_LOCATION, DataLocation.EXTERNAL))
        return _nested(GraphProto.INITIALIZER, *fields)

    async def _adapted(self, content: Extent) -> list[Piece]:
        """Returns a node with its adapter's after it, or nothing if it has none."""
        data = await content.blob.read(content.start, content.end)
        message = parse(data)
        for location in self._source.locations:
            if _text(StringStringEntryProto.VALUE, location) in bytes(data):
                raise UnsupportedError(
                    f"node {message.text(NodeProto.NAME)!r} has its own tensors in {location!r}."
                    " Save the model with only its initializers there."
                )
        if not (adapter := self._adapters.get(message.text(NodeProto.OUTPUT))):
            return []
        added = adapter_nodes(adapter, message.texts(NodeProto.INPUT)[0])
        kept = [
            whole async for number, whole, _ in fields_in(content) if number != NodeProto.OUTPUT
        ]
        product = _nested(GraphProto.NODE, *kept, _text(NodeProto.OUTPUT, added[-1].inputs[0]))
        return product + [piece for node in added for piece in _node(node)]


async def rewritten(
    source: Source, weights: Mapping[str, Array], adapters: Sequence[Adapter], *, location: str
) -> tuple[list[Piece], list[Piece]]:
    """Returns the pieces of a model with other or further initializers, and nodes for adapters.

    Those of the file `location` follow, which has the tensors only if one file cannot.
    """
    rewriter = _Rewriter(source, weights, adapters, None)
    if _size(model := await rewriter.model()) > _LARGEST_FILE:
        rewriter = _Rewriter(source, weights, adapters, location)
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
