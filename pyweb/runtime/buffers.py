"""A session's GPU memory: its weights, and one pool of whole buffers that all its plans share."""

from collections.abc import AsyncIterator, Collection, Iterator

import numpy as np

from pyweb._waiting import wait
from pyweb.devices.protocol import Buffer, Gpu, Role, Span
from pyweb.errors import Error, OutOfMemoryError
from pyweb.runtime.plan import Place
from pyweb.tensor import dims
from pyweb.tensor.dtypes import Array
from pyweb.tensor.host import evaluate, fetched
from pyweb.tensor.lazy import Tensor
from pyweb.tensor.primitives import Deferred

_PADDING = 32  # a quad of the widest type, which the last invocation may write whole
_GROWTH = 8  # a buffer that must grow gains up to an eighth more, so that it soon stops growing
_PIECE = 2**23  # the most bytes that wait in staging memory, or are rearranged at once


def padded(size: int, multiple: int = _PADDING) -> int:
    return size + -size % multiple


class Buffers:
    def __init__(self, gpu: Gpu) -> None:
        self.places: dict[Place, Span] = {}
        self._gpu = gpu
        self._held: dict[int, Span] = {}
        self._staged = 0
        self._closed = False

    @property
    def bytes(self) -> int:
        return sum(span.size for span in list(self._held.values()))

    def check_open(self) -> None:
        if self._closed:
            raise Error("the session is closed.")

    def close(self) -> None:
        """Readback buffers that were lent out are left to their runs."""
        self._closed = True
        self.places.clear()
        for span in list(self._held.values()):
            self.destroy(span)

    def create(self, size: int, role: Role) -> Span:
        self.check_open()
        if role == "storage" and size > self._gpu.max_binding:
            raise OutOfMemoryError(
                f"a tensor takes {size:,} bytes, but {self._gpu.adapter.name} binds at most"
                f" {self._gpu.max_binding:,}. Use a smaller batch or input."
            )
        span = Span(self._gpu.create_buffer(size, role), 0, size)
        self._held[id(span)] = span
        return span

    def destroy(self, span: Span) -> None:
        if self._held.pop(id(span), None):
            self._gpu.destroy(span.buffer)

    def lend(self, span: Span) -> Span:
        return self._held.pop(id(span))

    def take_back(self, span: Span) -> None:
        self._held[id(span)] = span
        if self._closed:
            self.destroy(span)

    def reserve(self, slot: int, size: int) -> None:
        held = self.places.get(slot)
        if held and held.size >= size:
            return
        size = padded(size)
        if held and size < self._gpu.max_binding:
            step = max(2 ** (size.bit_length() - 1) // _GROWTH, _PADDING)
            size = min(padded(size, step), self._gpu.max_binding)
        self.places[slot] = self.create(size, "storage")
        if held:
            self.destroy(held)

    def write(self, buffer: Buffer, array: Array) -> None:
        for place, piece in enumerate(_pieces(array)):
            self._gpu.write(buffer, place * _PIECE, piece)

    async def upload(self, name: str, weight: Tensor) -> None:
        size = dims.value(weight.size) * weight.dtype.bits // 8
        with self._gpu.exclusive():
            span = self.create(padded(size), "storage")
        try:
            at = 0
            async for piece in _weight_pieces(weight, size):
                with self._gpu.exclusive():
                    self.check_open()
                    self._gpu.write(span.buffer, at, piece)
                at, self._staged = at + len(piece), self._staged + len(piece)
                if self._staged >= _PIECE:
                    self._staged = 0
                    await self._gpu.flush()
            self.places.setdefault(name, span)
        finally:
            if self.places.get(name) is not span:  # it failed, or an overlapping run was first
                with self._gpu.exclusive():
                    self.destroy(span)

    def keep_weights(self, names: Collection[str]) -> None:
        for place in [x for x in list(self.places) if isinstance(x, str) and x not in names]:
            self.destroy(self.places.pop(place))


def _pieces(array: Array) -> Iterator[memoryview]:
    """In whole words, and so that a large transposed view is never copied whole."""
    flat = array.reshape(-1) if array.flags.c_contiguous or array.nbytes <= _PIECE else array.flat
    step = _PIECE // array.itemsize
    for start in range(0, array.size, step):
        data = np.ascontiguousarray(flat[start : start + step]).view(np.uint8)
        yield (np.pad(data, (0, -data.size % 4)) if data.size % 4 else data).data


async def _weight_pieces(weight: Tensor, size: int) -> AsyncIterator[memoryview]:
    if isinstance(weight.op, Deferred):
        for start in range(0, size, _PIECE):
            data = await weight.op.data.read(start, min(start + _PIECE, size))
            yield next(_pieces(np.frombuffer(data, np.uint8)))
    else:
        (array,) = await wait(evaluate, [weight], await fetched([weight]))
        for piece in _pieces(array):
            yield piece
