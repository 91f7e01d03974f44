"""Protocol Buffers' wire format, read in place: byte fields are views, never copies."""

import struct
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from pyweb.ir.dtypes import Array
from pyweb.sources.blob import Blob

LARGE = 2**16  # bytes
_LONGEST_HEADER = 20  # bytes of a field's tag and length, which are two varints
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5  # the wire types
_Value: TypeAlias = "int | memoryview | Extent | Message"


class WireError(ValueError):
    """The bytes are not a valid message of the expected type."""


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the unsigned integer that starts at `at`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            raise WireError("it ends in the middle of a number")
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
    raise WireError("a number is longer than 64 bits")


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _packed_varints(data: memoryview) -> Array:
    """Decodes packed varints to int64, in NumPy: some exporters store whole weights this way."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80) + 1
    if not len(raw):
        return np.zeros(0, np.int64)
    if not len(ends) or ends[-1] != len(raw):
        raise WireError("a list ends in the middle of a number")
    lengths = np.diff(ends, prepend=0)
    values = np.zeros(len(ends), np.uint64)
    for index in range(min(int(lengths.max()), 10)):
        longer = lengths > index
        digits = (raw[(ends - lengths)[longer] + index] & 0x7F).astype(np.uint64)
        values[longer] |= digits << np.uint64(7 * index)
    return values.view(np.int64)


class Extent(NamedTuple):
    """A range of a blob's bytes that has not been read."""

    blob: Blob
    start: int
    end: int


def _field(data: memoryview, at: int) -> tuple[int, int | None, int, int]:
    """Decodes the header of the field at `at`.

    Returns its number, its value if that is a varint, and the start and end of its payload, which
    may lie beyond `data`.
    """
    tag, at = _varint(data, at)
    number, wire_type = tag >> 3, tag & 7
    if not number or wire_type not in (_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32):
        raise WireError("it is not in Protocol Buffers' format")
    if wire_type == _VARINT:
        value, end = _varint(data, at)
        return number, value, at, end
    if wire_type == _LENGTH_DELIMITED:
        length, at = _varint(data, at)
    else:
        length = 8 if wire_type == _FIXED64 else 4
    return number, None, at, at + length


def parse(data: memoryview) -> "Message":
    """Splits a message into its fields. A nested message is parsed when it is asked for."""
    fields: dict[int, list[_Value]] = {}
    at = 0
    while at < len(data):
        number, integer, start, at = _field(data, at)
        if at > len(data):
            raise WireError("it is cut off")
        fields.setdefault(number, []).append(data[start:at] if integer is None else integer)
    return Message(fields)


async def skim(whole: Extent, path: Sequence[int]) -> "Message":
    """Parses a message from a blob, without reading the large fields at the end of `path`.

    `path` lists field numbers, one for each level of nesting. Such a field becomes an `Extent`.
    """
    blob, at, last = whole
    fields: dict[int, list[_Value]] = {}
    window, origin = memoryview(b""), at  # the bytes at hand, and where in the blob they start
    while at < last:
        if min(at + _LONGEST_HEADER, last) > origin + len(window):
            window, origin = await blob.read(at, min(at + LARGE, last)), at
        number, integer, start, end = _field(window, at - origin)
        extent = Extent(blob, origin + start, origin + end)
        if extent.end > last:
            raise WireError("it is cut off")
        value: _Value
        if integer is not None:
            value = integer
        elif number == path[0] and end - start > LARGE:
            value = await skim(extent, path[1:]) if path[1:] else extent
        else:
            value = window[start:end] if end <= len(window) else await blob.read(*extent[1:])
        fields.setdefault(number, []).append(value)
        at = extent.end
    return Message(fields)


async def fields_in(message: Extent) -> AsyncIterator[tuple[int, Extent, Extent]]:
    """Yields each field of a valid message: its number, all of its bytes, and its payload."""
    blob, at, last = message
    while at < last:
        number, _, start, end = _field(await blob.read(at, min(at + _LONGEST_HEADER, last)), 0)
        yield number, Extent(blob, at, at + end), Extent(blob, at + start, at + end)
        at += end


class Message:
    """One message's fields, by number.

    An accessor in the plural returns all values of a repeated field. One in the singular returns
    the last value, or an empty or zero one if there is none.
    """

    def __init__(self, fields: dict[int, list[_Value]]) -> None:
        self._fields = fields

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def chunks(self, number: int) -> list[memoryview]:
        values = self._fields.get(number, [])
        chunks = [value for value in values if isinstance(value, memoryview)]
        if len(chunks) != len(values):
            raise WireError("a number stands where bytes belong")
        return chunks

    def chunk(self, number: int) -> memoryview:
        return (self.chunks(number) or [memoryview(b"")])[-1]

    def content(self, number: int) -> memoryview | Extent:
        """Returns a present field's bytes, or their extent if `skim` left them unread."""
        value = self._fields[number][-1]
        return value if isinstance(value, Extent) else self.chunk(number)

    def messages(self, number: int) -> list["Message"]:
        values = self._fields.get(number, [])
        if not all(isinstance(value, Message | memoryview) for value in values):
            raise WireError("a number stands where a message belongs")
        return [parse(x) if isinstance(x, memoryview) else cast(Message, x) for x in values]

    def message(self, number: int) -> "Message":
        return (self.messages(number) or [Message({})])[-1]

    def texts(self, number: int) -> list[str]:
        return [str(chunk, "utf-8", "backslashreplace") for chunk in self.chunks(number)]

    def text(self, number: int) -> str:
        return (self.texts(number) or [""])[-1]

    def integer(self, number: int) -> int:
        value = self._fields.get(number, [0])[-1]
        if not isinstance(value, int):
            raise WireError("bytes stand where a number belongs")
        return _signed(value)

    def integers(self, number: int) -> Array:
        values = self._fields.get(number, [])
        loose = [_signed(value) for value in values if isinstance(value, int)]
        packed = [_packed_varints(value) for value in values if isinstance(value, memoryview)]
        return np.concatenate([np.array(loose, np.int64), *packed])

    def real(self, number: int) -> float:
        data = self.chunk(number) or bytes(4)
        if len(data) != 4:
            raise WireError("a float is not four bytes long")
        return float(struct.unpack("<f", data)[0])

    def reals(self, number: int, dtype: str = "<f4") -> Array:
        chunks = self.chunks(number)
        data = chunks[0] if len(chunks) == 1 else b"".join(chunks)
        if len(data) % np.dtype(dtype).itemsize:
            raise WireError("a list ends in the middle of a float")
        return np.frombuffer(data, dtype)
