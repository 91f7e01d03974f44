"""Parses GGUF's container: metadata, a table of tensors, and their bytes.

Every count is checked against the bytes that are left, before anything is allocated for it.
"""

import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.checkpoint import StoredTensor, array_in, check_apart
from pyweb.ir import dtypes
from pyweb.ir.gguf_blocks import BLOCK_TYPES
from pyweb.sources.blob import Blob
from pyweb.sources.source import Source

MAGIC = b"GGUF"

_FIRST_READ, _LONGEST_HEADER = 2**22, 2**28  # bytes
_MOST_ENTRIES = 2**17  # of the metadata, and of the tensors
_MOST_ITEMS = 2**22  # of an array
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_FLOATS = {0: dtypes.FLOAT32, 1: dtypes.FLOAT16, 30: dtypes.BFLOAT16}
_BLOCKS = {kind.number: name for name, kind in BLOCK_TYPES.items()}
_UNSUPPORTED = {
    15: "Q8_K",
    16: "IQ2_XXS",
    17: "IQ2_XS",
    18: "IQ3_XXS",
    19: "IQ1_S",
    21: "IQ3_S",
    22: "IQ2_S",
    29: "IQ1_M",
    34: "TQ1_0",
    39: "MXFP4",
    40: "NVFP4",
    41: "Q1_0",
}
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)


@dataclass(frozen=True)
class GgufFile:
    """A parsed GGUF file. An array in its `metadata` is a list."""

    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]


class _Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    offset: int


class _NeedsMore(Exception):
    """The header goes on beyond the bytes that have been read."""


class _Cursor:
    """Reads values from the first bytes of a file of `size` bytes."""

    def __init__(self, data: memoryview, size: int, name: str) -> None:
        self.position = 0
        self._data, self._size, self._name = data, size, name

    def damaged(self, problem: str) -> ModelError:
        return ModelError(f"{self._name} is damaged: {problem}.")

    def _expect(self, count: int) -> None:
        end = self.position + count
        if end > self._size:
            raise self.damaged("it ends within its header. Its download may have been cut short")
        if end > _LONGEST_HEADER:
            raise self.damaged(f"its header takes more than {_LONGEST_HEADER:,} bytes")
        raise _NeedsMore

    def take(self, count: int) -> memoryview:
        if self.position + count > len(self._data):
            self._expect(count)
        self.position += count
        return self._data[self.position - count : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self, what: str, most: int) -> int:
        if (count := int(self.number("Q"))) > most:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {most:,}")
        return count

    def string(self) -> str:
        return str(self.take(int.from_bytes(self.take(8), "little")), "utf-8", "replace")

    def value(self, key: str) -> Any:
        kind = self.number("I")
        if kind != _ARRAY:
            return self._items(key, kind, 1)[0]
        return self._items(key, self.number("I"), self.count(f"items of {key!r}", _MOST_ITEMS))

    def _items(self, key: str, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise self.damaged(f"{key[:80]!r} has values of the type {kind}")
        dtype = np.dtype(f"<{_NUMBERS[kind]}")
        return list(np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist())

    def entry(self) -> _Entry:
        name = self.string()
        if (rank := self.number("I")) > 4 or len(name) > 256:
            raise self.damaged(f"tensor {name[:80]!r} has {rank} axes or too long a name")
        shape = tuple(self.number("Q") for _ in range(rank))[::-1]
        return _Entry(name, shape or (1,), self.number("I"), self.number("Q"))


def _header(cursor: _Cursor, name: str) -> tuple[dict[str, Any], list[_Entry]]:
    if cursor.take(4) != MAGIC:
        raise ModelError(f"{name} is no GGUF file.")
    if (version := cursor.number("I")) not in (2, 3):
        kind = "is big-endian" if version in (2 << 24, 3 << 24) else f"has the version {version}"
        raise UnsupportedError(f"{name} {kind}. pyweb reads little-endian GGUF, version 2 and 3.")
    tensors, keys = cursor.count("tensors", _MOST_ENTRIES), cursor.count("keys", _MOST_ENTRIES)
    metadata = {}
    for _ in range(keys):
        if (key := cursor.string()) in metadata:
            raise cursor.damaged(f"it has the key {key[:80]!r} twice")
        metadata[key] = cursor.value(key)
    return metadata, [cursor.entry() for _ in range(tensors)]


async def _tensor(blob: Blob, entry: _Entry, start: int, file: str) -> StoredTensor:
    what = f"tensor {entry.name!r} of {file}"
    if entry.type in _FLOATS:
        data = await array_in(blob, start, _FLOATS[entry.type], entry.shape, what=what)
        return StoredTensor(entry.name, data)
    if entry.type not in _BLOCKS:
        raise UnsupportedError(
            f"{what} has the type {_UNSUPPORTED.get(entry.type, entry.type)}, which pyweb does not"
            " read. Choose a file in Q4_K_M, Q8_0 or another of the K-quants, or in IQ4."
        )
    kind = BLOCK_TYPES[_BLOCKS[entry.type]]
    blocks, rest = divmod(entry.shape[-1], kind.elements)
    if rest:
        raise ModelError(f"{what} is damaged: its rows of {entry.shape[-1]} are no whole blocks.")
    shape = (*entry.shape[:-1], blocks * kind.size)
    data = await array_in(blob, start, dtypes.UINT8, shape, what=what)
    return StoredTensor(entry.name, data, _BLOCKS[entry.type])


async def read_file(blob: Blob, name: str) -> GgufFile:
    length = _FIRST_READ
    while True:
        cursor = _Cursor(await blob.read(0, min(length, blob.size)), blob.size, name)
        try:
            metadata, entries = _header(cursor, name)
            break
        except _NeedsMore:
            length *= 4
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise cursor.damaged("general.alignment is no positive number")
    first = cursor.position + -cursor.position % alignment
    placed = [(x.offset, await _tensor(blob, x, first + x.offset, name)) for x in entries]
    check_apart(placed, name)
    tensors = {x.name: x for _, x in placed}
    if len(tensors) < len(placed):
        raise cursor.damaged("two tensors have one name")
    return GgufFile(metadata, tensors)


async def read_parts(source: Source) -> GgufFile:
    """Returns a model, with the tensors of all its files if it is split."""
    model = await read_file(await source.fetch(), source.name)
    count = model.metadata.get("split.count", 1)
    if count in (0, 1):
        return model
    named = _PART.fullmatch(source.file_name)
    if not named or int(named[2]) != count or model.metadata.get("split.no") != 0:
        raise ModelError(
            f"{source.name} is one part of a split model. Open the first part, under a name that"
            " ends like -00001-of-00003.gguf, with the others beside it."
        )
    for number in range(1, count):
        location = f"{named[1]}-{number + 1:05}-of-{count:05}.gguf"
        part = await read_file(await source.fetch(location), repr(location))
        if part.metadata.get("split.no") != number or part.tensors.keys() & model.tensors.keys():
            raise ModelError(f"{location!r} is not part {number + 1} of {source.name}.")
        model.tensors.update(part.tensors)
    if model.metadata.get("split.tensors.count", len(model.tensors)) != len(model.tensors):
        raise ModelError(f"the parts of {source.name} do not belong together.")
    return model
