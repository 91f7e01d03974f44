"""A session's GPU memory: its weights, and one pool of whole buffers that all its plans share."""

import functools
from collections.abc import AsyncIterator, Collection, Iterator
from weakref import WeakSet

import numpy as np

from pyweb.devices.protocol import Buffer, Gpu, Role, Span
from pyweb.errors import DeviceLostError, Error, OutOfMemoryError
from pyweb.executor.arrays import Lease
from pyweb.executor.supplier import PIECE
from pyweb.ir.dtypes import Array
from pyweb.plan.schema import Place

_PADDING = 32  # a quad of the widest type, which the last invocation may write whole
_SMALLEST = 1  # byte of a buffer, since wgpu aborts on an empty binding
_GROWTH = 8  # a buffer grows with up to an eighth to spare, so that it soon stops growing
_FREE_BUFFERS, _FREE_BYTES = 256, 2**25


def padded(size: int, multiple: int = _PADDING) -> int:
    return size + -size % multiple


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


def pieces_of(array: Array) -> Iterator[memoryview]:
    """Yields an array's bytes in whole words, so that a large view is never copied at once."""
    flat = array.reshape(-1) if array.flags.c_contiguous or array.nbytes <= PIECE else array.flat
    step = PIECE // array.itemsize
    for start in range(0, array.size, step):
        data = np.ascontiguousarray(flat[start : start + step]).view(np.uint8)
        yield (np.pad(data, (0, -data.size % 4)) if data.size % 4 else data).data


def write(gpu: Gpu, buffer: Buffer, array: Array, *, offset: int = 0) -> None:
    for index, piece in enumerate(pieces_of(array)):
        gpu.write(buffer, offset + index * PIECE, piece)


class Buffers:
    """Owns a session's buffers, up to `limit` bytes. All calls but `upload` need the device's lock.

    A buffer leaves `places`, or the free list, before it is destroyed. An interrupt in between
    leaves it unused until the session closes, and never leaves a dead buffer in use.
    """

    def __init__(self, gpu: Gpu, limit: int | None) -> None:
        self.gpu = gpu
        self.places: dict[Place, Span] = {}
        self._epoch, self._limit = gpu.epoch, limit
        self._held: dict[int, Span] = {}
        self._leases: WeakSet[Lease] = WeakSet()
        self._free: list[Span] = []
        self._unwanted: list[Span] = []
        self._staged = 0
        self._closed = False

    def __del__(self) -> None:
        self._detach_leases()
        for span in self._held.values():
            abandon(self.gpu, span)

    @property
    def bytes(self) -> int:
        return sum(span.size for span in list(self._held.values()))

    def check_open(self) -> None:
        if self._epoch is not self.gpu.epoch:
            raise DeviceLostError("the device was lost during the run.")
        if self._closed:
            raise Error("the session is closed.")

    def close(self) -> None:
        """Frees all but the readback buffers that runs have borrowed, and the leases in use."""
        self._closed = True
        self.places.clear()
        self._detach_leases()
        for span in list(self._held.values()):
            self.destroy(span)

    def _detach_leases(self) -> None:
        """Leaves each leased buffer to its user, who may outlive the session."""
        for lease in list(self._leases):
            self._held.pop(id(lease.span), None)
            lease.release = functools.partial(abandon, self.gpu)

    def create(self, size: int, role: Role) -> Span:
        self.check_open()
        if self._limit is not None and self.bytes + size > self._limit:
            self.trim(keep=0)
            if self.bytes + size > self._limit:
                raise OutOfMemoryError(
                    f"{size:,} more bytes are needed beside the {self.bytes:,} held,"
                    f" but gpu_mem_limit is {self._limit:,}."
                )
        span = create(self.gpu, size, role)
        self._held[id(span)] = span
        return span

    def destroy(self, span: Span) -> None:
        if self._held.pop(id(span), None):
            self.gpu.destroy(span.buffer)

    def lend(self, span: Span) -> Span:
        """Hands a buffer to a run that will wait on it, so that closing leaves it alone."""
        return self._held.pop(id(span))

    def take_back(self, span: Span) -> None:
        self._held[id(span)] = span
        if self._closed:
            self.destroy(span)

    def has_slot(self, slot: int, size: int) -> bool:
        held = self.places.get(Place("slot", slot))
        return held is not None and held.size >= size

    def reserve(self, slot: int, size: int) -> None:
        """Makes a slot of the pool at least this large."""
        if self.has_slot(slot, size):
            return
        place, size = Place("slot", slot), size or _SMALLEST
        if held := self.places.pop(place, None):
            self.destroy(held)
        self.places[place] = self.create(self._bucket(size) if held else padded(size), "storage")

    def drop_slots(self) -> None:
        for place in [place for place in self.places if place.kind == "slot"]:
            self.destroy(self.places.pop(place))

    def _bucket(self, size: int) -> int:
        """Rounds a size up to a size class, so that buffers can be reused."""
        step = max(2 ** (size.bit_length() - 1) // _GROWTH, _PADDING)
        return max(min(padded(size, step), self.gpu.max_binding), padded(size))

    def lease(self, size: int, *, reusable: bool = True) -> Lease:
        """Returns a buffer for one array. If not `reusable`, it starts as zeros and is not kept."""
        self.check_open()
        size = size or _SMALLEST
        if reusable:
            size, free = self._bucket(size), self._free
            index = next((i for i in reversed(range(len(free))) if free[i].size == size), None)
        else:
            size, free, index = padded(size), self._unwanted, None
        span = self.create(size, "storage") if index is None else free.pop(index)
        lease = Lease(self.gpu, span, free.append)
        self._leases.add(lease)
        return lease

    def trim(self, keep: int = _FREE_BYTES) -> None:
        """Destroys free buffers, except the latest few, which the next run may reuse."""
        free = self._free
        while self._unwanted:
            self.destroy(self._unwanted.pop())
        while len(free) > _FREE_BUFFERS or (free and sum([span.size for span in free[:]]) > keep):
            self.destroy(free.pop(0))

    async def upload(self, place: Place, size: int, pieces: AsyncIterator[memoryview]) -> None:
        """Fills a weight's buffer. It enters `places` only when it is whole."""
        with self.gpu.exclusive():
            span = self.create(padded(size), "storage")
        try:
            offset = 0
            async for piece in pieces:
                with self.gpu.exclusive():
                    self.check_open()
                    self.gpu.write(span.buffer, offset, piece)
                offset, self._staged = offset + len(piece), self._staged + len(piece)
                if self._staged >= PIECE:
                    self._staged = 0
                    await self.gpu.flush()
            with self.gpu.exclusive():
                self.check_open()
                self.places[place] = span
        finally:
            if self.places.get(place) is not span:
                with self.gpu.exclusive():
                    self.destroy(span)

    def keep_weights(self, names: Collection[str]) -> None:
        """Destroys every weight that is not in `names`."""
        for place in [x for x in self.places if x.kind == "weight" and x.key not in names]:
            self.destroy(self.places.pop(place))
