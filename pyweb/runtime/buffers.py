"""A session's GPU memory: its weights, and one pool of whole buffers that all its plans share."""

import functools
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from weakref import WeakSet

import numpy as np

from pyweb._waiting import wait
from pyweb.devices.protocol import Buffer, Gpu, Role, Span
from pyweb.errors import DeviceLostError, Error, OutOfMemoryError
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate, fetched
from pyweb.ir.primitives import Deferred
from pyweb.ir.tensor import Tensor
from pyweb.runtime.plan import Place

_PADDING = 32  # a quad of the widest type, which the last invocation may write whole
_GROWTH = 8  # a buffer that must grow gains up to an eighth more, so that it soon stops growing
_FREE_BUFFERS, _FREE_BYTES = 256, 2**25
_PIECE = 2**23  # the most bytes that wait in staging memory, or are rearranged at once


def padded(size: int, multiple: int = _PADDING) -> int:
    return size + -size % multiple


def weight_bytes(weight: Tensor) -> int:
    return -(-dims.value(weight.size) * (weight.dtype.packed or weight.dtype.bits) // 8)


class Lease:
    """A buffer for a tensor that outlives its stage. It comes free when nothing refers to it.

    `release` must do next to nothing, for the collector may call it at any moment.
    """

    def __init__(self, gpu: Gpu, span: Span, release: Callable[[Span], None]) -> None:
        self.gpu, self.epoch, self.span = gpu, gpu.epoch, span
        self.release = release

    def __del__(self) -> None:
        self.release(self.span)


def abandon(gpu: Gpu, span: Span) -> None:
    gpu.abandon(span.buffer)


def create(gpu: Gpu, size: int, role: Role) -> Span:
    most = gpu.max_binding if role == "storage" else gpu.max_buffer
    if size > most:
        raise OutOfMemoryError(
            f"a buffer of {size:,} bytes is needed, but {gpu.adapter.name} allows at most"
            f" {most:,}. Use a smaller batch or input."
        )
    return Span(gpu.create_buffer(size, role), 0, size)


def write(gpu: Gpu, buffer: Buffer, array: Array) -> None:
    for place, piece in enumerate(_pieces(array)):
        gpu.write(buffer, place * _PIECE, piece)


class Buffers:
    def __init__(self, gpu: Gpu, limit: int | None) -> None:
        self.places: dict[Place, Span] = {}
        self._gpu, self._epoch, self._limit = gpu, gpu.epoch, limit
        self._held: dict[int, Span] = {}
        self._leases: WeakSet[Lease] = WeakSet()
        self._free: list[Span] = []
        self._unwanted: list[Span] = []
        self._staged = 0
        self._closed = False

    def __del__(self) -> None:
        self._let_leases_go()
        for span in self._held.values():
            abandon(self._gpu, span)

    @property
    def bytes(self) -> int:
        return sum(span.size for span in list(self._held.values()))

    def check_open(self) -> None:
        if self._epoch is not self._gpu.epoch:
            raise DeviceLostError("the device was lost during the run.")
        if self._closed:
            raise Error("the session is closed.")

    def close(self) -> None:
        """Readback buffers that were lent out are left to their runs, and leases to their users."""
        self._closed = True
        self.places.clear()
        self._let_leases_go()
        for span in list(self._held.values()):
            self.destroy(span)

    def _let_leases_go(self) -> None:
        for lease in list(self._leases):
            lease.release = functools.partial(abandon, self._gpu)
            self._held.pop(id(lease.span), None)

    def check_room(self, size: int) -> None:
        if self._limit is not None and self.bytes + size > self._limit:
            self.trim(keep=0)
            if self.bytes + size > self._limit:
                raise OutOfMemoryError(
                    f"{size:,} more bytes are needed beside the {self.bytes:,} held,"
                    f" but gpu_mem_limit is {self._limit:,}."
                )

    def create(self, size: int, role: Role) -> Span:
        self.check_open()
        self.check_room(size)
        span = create(self._gpu, size, role)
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
        if held:
            self.destroy(self.places.pop(slot))
        self.places[slot] = self.create(self._bucket(size) if held else padded(size), "storage")

    def drop_slots(self) -> None:
        for slot in [place for place in self.places if isinstance(place, int)]:
            self.destroy(self.places.pop(slot))

    def _bucket(self, size: int) -> int:
        step = max(2 ** (size.bit_length() - 1) // _GROWTH, _PADDING)
        return max(min(padded(size, step), self._gpu.max_binding), padded(size))

    def lease(self, size: int, reusable: bool = True) -> Lease:
        """One that is not reusable starts as zeros, and is destroyed once it is free."""
        self.check_open()
        if reusable:
            size, free = self._bucket(size), self._free
            place = next((i for i in reversed(range(len(free))) if free[i].size == size), None)
        else:
            size, free, place = padded(size), self._unwanted, None
        span = self.create(size, "storage") if place is None else free.pop(place)
        lease = Lease(self._gpu, span, free.append)
        self._leases.add(lease)
        return lease

    def trim(self, keep: int = _FREE_BYTES) -> None:
        """Keep a few free buffers for the next run, the latest first."""
        free = self._free
        while self._unwanted:
            self.destroy(self._unwanted.pop())
        while len(free) > _FREE_BUFFERS or sum(span.size for span in free[:]) > keep:
            self.destroy(free.pop(0))

    async def upload(self, name: str, weight: Tensor, release: Callable[[], None]) -> None:
        """`release` gives back the host memory of what has been read."""
        size = weight_bytes(weight)
        with self._gpu.exclusive():
            span = self.create(padded(size), "storage")
        try:
            at = 0
            async for piece in _weight_pieces(weight):
                with self._gpu.exclusive():
                    self.check_open()
                    self._gpu.write(span.buffer, at, piece)
                at, self._staged = at + len(piece), self._staged + len(piece)
                if self._staged >= _PIECE:
                    self._staged = 0
                    release()
                    await self._gpu.flush()
            release()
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


async def _weight_pieces(weight: Tensor) -> AsyncIterator[memoryview]:
    def narrowed(piece: memoryview) -> memoryview:
        data, bits = np.frombuffer(piece, np.uint8), weight.dtype.packed
        return next(_pieces(dtypes.packed(data, bits) if bits else data))

    if isinstance(weight.op, Deferred):
        size = dims.value(weight.size) * weight.dtype.bits // 8
        for start in range(0, size, _PIECE):
            yield narrowed(await weight.op.data.read(start, min(start + _PIECE, size)))
    else:
        (array,) = await wait(evaluate, [weight], await fetched([weight]))
        for piece in _pieces(array):
            yield narrowed(piece)
