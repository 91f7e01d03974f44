"""Submits commands and reads buffers back, through the backend's C functions.

A warm run does little else, and the backend's Python wrappers would take several times as long.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pyweb.devices.native import exiting
from pyweb.devices.native.backend import Backend
from pyweb.devices.protocol import Buffer, Command, Copy, Span, is_unchecked
from pyweb.errors import DeviceLostError

_MOST_QUERIES = 4096  # in a set

_statuses: dict[int, int] = {}  # of the mappings that have ended, by their number
_mappings = itertools.count()


class Receipt(NamedTuple):
    """Identifies a submission, by the queue's own count and by the backend's number for it."""

    number: int
    submission: int


class Stamps(NamedTuple):
    """The query sets that a submission writes to."""

    query_sets: list[Any]
    receipt: Receipt


@functools.cache
def _on_mapped(ffi: Any) -> Any:
    """Returns the C callback that notes a mapping's status."""

    def note(status: int, message: object, number: Any, unused: object) -> None:
        _statuses[int(ffi.cast("uintptr_t", number))] = status

    def note_again(kind: object, error: object, traceback: Any) -> None:
        """Finishes a callback that Ctrl-C interrupted. `_waiting` raises the interrupt again."""
        given = traceback.tb_frame.f_locals
        note(given["status"], None, given["number"], None)

    return ffi.callback("WGPUBufferMapCallback", note, onerror=note_again)


class Queue:
    """A device's queue. `count` is the dispatch that adds one to the word `completed`.

    Submitting needs the device's lock, and waiting must be done without it.
    """

    def __init__(self, backend: Backend, device: Any, *, count: Command, completed: Span) -> None:
        self._device, self._count, self._completed = device, count, completed
        self._backend, self._ffi, self._lib = backend, backend.ffi, backend.lib
        self._handle = device.queue._internal
        self._submitted = 0
        self._is_in_step = True  # false while the host's count and the GPU's may disagree
        self._unfinished: deque[int] = deque(maxlen=1024)
        exiting.queues.add(self)

    def submit(self, commands: Iterable[Command | Copy], after: Sequence[Copy] = ()) -> Receipt:
        """Submits commands. `after` are copies that follow the count."""
        with self._encoding() as encoder:
            self._encode(encoder, itertools.chain(commands, [self._count], after))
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
        writes = self._ffi.new("WGPUPassTimestampWrites *")
        descriptor = self._ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        for commands in submissions:
            with self._encoding() as encoder:
                for command in commands:
                    if isinstance(command, Copy):
                        self._encode(encoder, [command])
                        continue
                    writes.querySet, writes.beginningOfPassWriteIndex = next(queries)
                    writes.endOfPassWriteIndex = writes.beginningOfPassWriteIndex + 1
                    self._encode_pass(encoder, [command], descriptor)
                self._encode_pass(encoder, [self._count])
                receipt = self._finish(encoder)
        return Stamps(query_sets, receipt)

    def resolve(self, stamps: Stamps, into: Buffer) -> Receipt:
        """Copies timestamps into a readback buffer. On Metal their passes must have completed."""
        size = sum(8 * x.count for x in stamps.query_sets)
        resolved = self._device.create_buffer(size=size, usage="QUERY_RESOLVE|COPY_SRC")
        with self._encoding() as encoder:
            for index, x in enumerate(stamps.query_sets):
                self._lib.wgpuCommandEncoderResolveQuerySet(
                    encoder, x._internal, 0, x.count, resolved._internal, 8 * _MOST_QUERIES * index
                )
            self._encode_pass(encoder, [self._count])
            self._finish(encoder)
        return self.submit_for_reading([], [Span(resolved, 0, size)], into)

    @property
    def nanoseconds_a_tick(self) -> float:
        return self._backend.timestamp_period(self._handle)

    @contextlib.contextmanager
    def _encoding(self) -> Iterator[Any]:
        encoder = self._lib.wgpuDeviceCreateCommandEncoder(self._device._internal, self._ffi.NULL)
        try:
            yield encoder
        finally:
            self._lib.wgpuCommandEncoderRelease(encoder)

    def _encode(self, encoder: Any, commands: Iterable[Command | Copy]) -> None:
        """Encodes commands. Neighbouring dispatches share a compute pass."""
        for kind, run in itertools.groupby(commands, type):
            if kind is Command:
                self._encode_pass(encoder, cast(Iterable[Command], run))
                continue
            for (source, start, size), target, offset in cast(Iterable[Copy], run):
                self._lib.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, source._internal, start, target._internal, offset, size
                )

    def _encode_pass(
        self, encoder: Any, commands: Iterable[Command], descriptor: Any = None
    ) -> None:
        """Encodes dispatches. An error among them is reported when the encoder is finished."""
        lib, null = self._lib, self._ffi.NULL
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        computing = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor or null)
        current = None
        try:
            for pipeline, group, x, y, _ in commands:
                if pipeline is not current:
                    current = pipeline
                    set_pipeline(computing, pipeline[0]._internal)
                set_group(computing, 0, group._internal, 0, null)
                dispatch(computing, x, y, 1)
            lib.wgpuComputePassEncoderEnd(computing)
        finally:
            lib.wgpuComputePassEncoderRelease(computing)

    def _finish(self, encoder: Any) -> Receipt:
        commands = self._backend.checked.wgpuCommandEncoderFinish(encoder, self._ffi.NULL)
        try:
            if not self._is_in_step:
                count = np.array([self._submitted], np.uint32)
                self._device.queue.write_buffer(self._completed.buffer, 0, count)
            self._is_in_step = False
            index = self._backend.submit(self._handle, commands)
            self._submitted = (self._submitted + 1) % 2**32
            self._is_in_step = True
        finally:
            self._lib.wgpuCommandBufferRelease(commands)
        self._unfinished.append(index)
        return Receipt(self._submitted, index)

    def wait_for(self, receipt: Receipt) -> None:
        """Waits for one submission after the other, so that Ctrl-C is noticed between them."""
        earlier = [index for index in self._unfinished.copy() if index < receipt.submission]
        for index in (*earlier, receipt.submission):
            self._backend.wait(self._device._internal, index)
            with contextlib.suppress(ValueError):  # another thread has waited for it too
                self._unfinished.remove(index)

    def drain(self) -> None:
        """Waits for all that has been submitted."""
        for submission in self._unfinished.copy():
            self._backend.wait(self._device._internal, submission)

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
        backend, ffi, lib, key = self._backend, self._ffi, self._lib, next(_mappings)
        callback = ffi.new("WGPUBufferMapCallbackInfo *")  # a dict would leave its rest unset
        callback.mode, callback.callback = lib.WGPUCallbackMode_AllowProcessEvents, _on_mapped(ffi)
        callback.userdata1 = ffi.cast("void *", key)
        backend.checked.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, size, callback[0])
        while key not in _statuses:  # another thread's poll may be calling back just now
            backend.poll(self._device._internal)
        if _statuses.pop(key) != lib.WGPUMapAsyncStatus_Success:
            raise DeviceLostError("the device was lost: a result could not be read.")
        try:
            yield memoryview(ffi.buffer(backend.mapped_range(buffer, size), size))
        finally:
            lib.wgpuBufferUnmap(buffer)
