"""Submits commands and reads buffers back, through wgpu-native's C functions.

This is all that a warm run does, and wgpu-py's wrappers would take several times as long.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pyweb.devices.native.library import checked, ffi, lib
from pyweb.devices.protocol import Buffer, Command, Copy, Span, is_unchecked
from pyweb.errors import DeviceLostError

_NULL = ffi.NULL
_MOST_QUERIES = 4096  # in a set

_statuses: dict[int, int] = {}  # of the mappings that have ended, by their number
_mappings = itertools.count()


class Receipt(NamedTuple):
    """A submission: how many the queue had been given with it, and wgpu's index for it."""

    number: int
    submission: int


class Stamps(NamedTuple):
    """The query sets that a submission writes to."""

    query_sets: list[Any]
    receipt: Receipt


def _note_status(status: int, message: object, number: Any, unused: object) -> None:
    _statuses[int(ffi.cast("uintptr_t", number))] = status


def _note_it_again(kind: object, error: object, traceback: Any) -> None:
    """Finishes a callback that Ctrl-C fell into. `_waiting` raises the interrupt again."""
    _note_status(**traceback.tb_frame.f_locals)


_on_mapped = ffi.callback("WGPUBufferMapCallback", _note_status, onerror=_note_it_again)


def _encode_pass(encoder: Any, commands: Iterable[Command], descriptor: Any = _NULL) -> None:
    """Encodes dispatches. wgpu reports an error among them when the encoder is finished."""
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    computing, current = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor), None
    try:
        for pipeline, group, x, y, _ in commands:
            if pipeline is not current:
                current = pipeline
                set_pipeline(computing, pipeline[0]._internal)
            set_group(computing, 0, group._internal, 0, _NULL)
            dispatch(computing, x, y, 1)
        lib.wgpuComputePassEncoderEnd(computing)
    finally:
        lib.wgpuComputePassEncoderRelease(computing)


def _encode(encoder: Any, commands: Iterable[Command | Copy]) -> None:
    """Encodes commands. Neighbouring dispatches share a compute pass."""
    for kind, run in itertools.groupby(commands, type):
        if kind is Command:
            _encode_pass(encoder, cast(Iterable[Command], run))
            continue
        for (source, start, size), target, offset in cast(Iterable[Copy], run):
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source._internal, start, target._internal, offset, size
            )


class Queue:
    """A device's queue. `count` is the dispatch that adds one to the word `completed`.

    Submitting needs the device's lock, and waiting must be done without it.
    """

    def __init__(self, device: Any, *, count: Command, completed: Span) -> None:
        self._device, self._count, self._completed = device, count, completed
        self._handle = device.queue._internal
        self._submitted = 0
        self._is_in_step = True  # false while an interrupt could leave the two counts apart
        self._unfinished: deque[int] = deque(maxlen=1024)

    def submit(self, commands: Iterable[Command | Copy], after: Sequence[Copy] = ()) -> Receipt:
        """Submits commands. `after` are copies that follow the count."""
        with self._encoding() as encoder:
            _encode(encoder, itertools.chain(commands, [self._count], after))
            return self._finish(encoder)

    def submit_for_reading(
        self, commands: Iterable[Command | Copy], spans: Sequence[Span], into: Buffer
    ) -> Receipt:
        """Submits commands, and then copies the spans and the count into a readback buffer."""
        spans = [*spans, self._completed]
        offsets = itertools.accumulate([span.size for span in spans], initial=0)
        copies = [Copy(x, into, at) for x, at in zip(spans, offsets, strict=False)]
        return self.submit(commands, copies)

    def stamp(self, submissions: Sequence[Sequence[Command | Copy]]) -> Stamps:
        """Submits commands, with each dispatch in a pass of its own between two timestamps."""
        total = 2 * sum(isinstance(x, Command) for commands in submissions for x in commands)
        query_sets = [
            self._device.create_query_set(type="timestamp", count=min(total - at, _MOST_QUERIES))
            for at in range(0, total, _MOST_QUERIES)
        ]
        queries = ((x._internal, at) for x in query_sets for at in range(0, x.count, 2))
        writes = ffi.new("WGPUPassTimestampWrites *")
        descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        for commands in submissions:
            with self._encoding() as encoder:
                for command in commands:
                    if isinstance(command, Copy):
                        _encode(encoder, [command])
                        continue
                    writes.querySet, writes.beginningOfPassWriteIndex = next(queries)
                    writes.endOfPassWriteIndex = writes.beginningOfPassWriteIndex + 1
                    _encode_pass(encoder, [command], descriptor)
                _encode_pass(encoder, [self._count])
                receipt = self._finish(encoder)
        return Stamps(query_sets, receipt)

    def resolve(self, stamps: Stamps, into: Buffer) -> Receipt:
        """Copies timestamps into a readback buffer. On Metal their passes must have completed."""
        size = sum(8 * x.count for x in stamps.query_sets)
        resolved = self._device.create_buffer(size=size, usage="QUERY_RESOLVE|COPY_SRC")
        with self._encoding() as encoder:
            for place, x in enumerate(stamps.query_sets):
                lib.wgpuCommandEncoderResolveQuerySet(
                    encoder, x._internal, 0, x.count, resolved._internal, 8 * _MOST_QUERIES * place
                )
            _encode_pass(encoder, [self._count])
            self._finish(encoder)
        return self.submit_for_reading([], [Span(resolved, 0, size)], into)

    @property
    def nanoseconds_a_tick(self) -> float:
        return float(lib.wgpuQueueGetTimestampPeriod(self._handle))

    @contextlib.contextmanager
    def _encoding(self) -> Iterator[Any]:
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device._internal, _NULL)
        try:
            yield encoder
        finally:
            lib.wgpuCommandEncoderRelease(encoder)

    def _finish(self, encoder: Any) -> Receipt:
        commands = checked.wgpuCommandEncoderFinish(encoder, _NULL)
        try:
            if not self._is_in_step:
                count = np.array([self._submitted], np.uint32)
                self._device.queue.write_buffer(self._completed.buffer, 0, count)
            self._is_in_step = False
            index = lib.wgpuQueueSubmitForIndex(self._handle, 1, [commands])
            self._submitted = (self._submitted + 1) % 2**32
            self._is_in_step = True
        finally:
            lib.wgpuCommandBufferRelease(commands)
        self._unfinished.append(index)
        return Receipt(self._submitted, index)

    def wait_for(self, receipt: Receipt) -> None:
        """Waits for one submission after the other, so that Ctrl-C is noticed between them."""
        earlier = [index for index in self._unfinished.copy() if index < receipt.submission]
        for index in (*earlier, receipt.submission):
            lib.wgpuDevicePoll(self._device._internal, True, [index])
            with contextlib.suppress(ValueError):  # another thread has waited for it too
                self._unfinished.remove(index)

    def read(self, buffer: Buffer, sizes: Sequence[int], receipt: Receipt) -> list[bytearray]:
        """Returns what `submit_for_reading` has copied, in chunks of these sizes."""
        self.wait_for(receipt)
        total = sum(sizes)
        with self._mapped(buffer._internal, total + 4) as mapped:
            if int.from_bytes(mapped[total:], "little") != receipt.number and not is_unchecked():
                raise DeviceLostError("the device was lost: it did not finish all of its commands.")
            ends = itertools.accumulate(sizes)
            return [bytearray(mapped[end - n : end]) for end, n in zip(ends, sizes, strict=True)]

    @contextlib.contextmanager
    def _mapped(self, buffer: Any, size: int) -> Iterator[memoryview]:
        key, mode = next(_mappings), lib.WGPUCallbackMode_AllowProcessEvents
        callback = {"mode": mode, "callback": _on_mapped, "userdata1": ffi.cast("void *", key)}
        checked.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, size, callback)
        while key not in _statuses:  # another thread's poll may be calling back just now
            lib.wgpuDevicePoll(self._device._internal, False, _NULL)
        if _statuses.pop(key) != lib.WGPUMapAsyncStatus_Success:
            raise DeviceLostError("the device was lost: a result could not be read.")
        try:
            yield memoryview(ffi.buffer(lib.wgpuBufferGetMappedRange(buffer, 0, size), size))
        finally:
            lib.wgpuBufferUnmap(buffer)
