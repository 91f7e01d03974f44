"""Protocol Buffers' wire format, read in place: byte fields are views, never copies."""

import struct

import numpy as np

from pyweb.tensor.dtypes import Array


class WireError(ValueError):
    """The bytes are not the message they were taken for."""


def _varint(data: memoryview, at: int) -> tuple[int, int]:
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
    """Vectorised, because some exporters store whole weights this way."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80) + 1
    if not len(raw):
        return np.zeros(0, np.int64)
    if not len(ends) or ends[-1] != len(raw):
        raise WireError("a list ends in the middle of a number")
    lengths = np.diff(ends, prepend=0)
    values = np.zeros(len(ends), np.uint64)
    for place in range(min(int(lengths.max()), 10)):
        longer = lengths > place
        digits = (raw[(ends - lengths)[longer] + place] & 0x7F).astype(np.uint64)
        values[longer] |= digits << np.uint64(7 * place)
    return values.view(np.int64)


class Message:
    """One message's fields by number. Where a single field is repeated, the last one counts."""

    def __init__(self, data: memoryview) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        at = 0
        while at < len(data):
            tag, at = _varint(data, at)
            number, kind = tag >> 3, tag & 7
            if not number or kind not in (0, 1, 2, 5):
                raise WireError("it is not in Protocol Buffers' format")
            value: int | memoryview
            if kind == 0:
                value, at = _varint(data, at)
            else:
                length, at = _varint(data, at) if kind == 2 else (8 if kind == 1 else 4, at)
                if at + length > len(data):
                    raise WireError("it is cut off")
                value, at = data[at : at + length], at + length
            self._fields.setdefault(number, []).append(value)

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

    def messages(self, number: int) -> list["Message"]:
        return [Message(chunk) for chunk in self.chunks(number)]

    def message(self, number: int) -> "Message":
        return Message(self.chunk(number))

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
        packed = [_packed_varints(value) for value in values if not isinstance(value, int)]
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
