"""`NativeGpu`: the device protocol on a device of wgpu or Dawn."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from pyweb._waiting import wait
from pyweb.devices.dot_products import has_dot4
from pyweb.devices.features import has_cheap_broadcast
from pyweb.devices.native import forking
from pyweb.devices.native.backend import Backend
from pyweb.devices.native.errors import Translated
from pyweb.devices.native.parallel import map_on_all_cores
from pyweb.devices.native.queue import Queue, Receipt, Stamps
from pyweb.devices.protocol import (
    Adapter,
    BindGroup,
    BindingType,
    Buffer,
    Command,
    Copy,
    Pipeline,
    Recording,
    Role,
    Shader,
    Span,
    count_shader,
)
from pyweb.errors import DeviceLostError

_USAGES = {
    "storage": "STORAGE|COPY_SRC|COPY_DST",
    "uniform": "UNIFORM|COPY_DST",
    "readback": "MAP_READ|COPY_DST",
}
_COUNT_BYTES = 4


def described(backend: Backend, adapter: Any) -> Adapter:
    info = adapter.info
    software = info["adapter_type"] == "CPU"
    return Adapter(
        info["device"], info["backend_type"], info["description"], software, backend.NAME
    )


class NativeGpu:
    """A `protocol.Gpu` on the desktop. `reopen` opens another device after a loss."""

    def __init__(
        self, backend: Backend, device: Any, reopen: Callable[[], Any] | None = None
    ) -> None:
        # wgpu-native aborts if a buffer is destroyed between finishing and submitting commands.
        self._lock = threading.RLock()
        self._backend, self._open = backend, reopen
        self._use(device)

    def _use(self, device: Any) -> None:
        self.adapter = described(self._backend, device.adapter)
        self.can_time = "timestamp-query" in device.features
        features = self._backend.features_of(device)
        ids = {name: device.adapter.info[name] for name in ("vendor_id", "device_id")}
        if has_dot4(f"{self.adapter.name} {self.adapter.backend}", **ids):
            features.add("dot4")
        if "subgroups" in features and has_cheap_broadcast(self.adapter.name, self.adapter.driver):
            features.add("broadcast")
        self.features = frozenset(features)
        self.epoch = object()
        self._device = device
        self._translated = Translated(self._backend)
        limits = self._device.limits
        self.max_buffer: int = limits["max-buffer-size"]
        self.max_binding: int = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**32 - 256
        )
        self._layouts: dict[tuple[BindingType, ...], tuple[Any, Any]] = {}
        pipeline = self._compile(count_shader())
        completed = Span(self.create_buffer(_COUNT_BYTES, "storage"), 0, _COUNT_BYTES)
        count = Command(pipeline, self.bind(pipeline, [completed]), x=1, y=1)
        self._queue = Queue(self._backend, device, count=count, completed=completed)

    @property
    def is_lost(self) -> bool:
        # Every run calls this first, so a forked child fails before it waits on an inherited lock.
        forking.check_not_inherited()
        return self._translated.lost

    async def reopen(self) -> None:
        await wait(self._reopen)

    def _reopen(self) -> None:
        if not self._open:
            raise DeviceLostError("the application's device was lost. Wrap a new one.")
        with self._lock:
            if self.is_lost:
                self._use(self._open())

    def exclusive(self) -> AbstractContextManager[Any]:
        return nullcontext() if forking.is_inherited() else self._lock

    def create_buffer(self, size: int, role: Role) -> Buffer:
        size += _COUNT_BYTES if role == "readback" else 0
        with self._translated:
            return self._device.create_buffer(size=size, usage=_USAGES[role])

    def destroy(self, buffer: Buffer) -> None:
        if not forking.is_inherited():
            buffer.destroy()

    def abandon(self, buffer: Buffer) -> None:
        """Does nothing: a buffer is freed with its last reference, once it is not in use."""

    def size_of(self, buffer: Buffer) -> int | None:
        wgpu = self._backend.wgpu
        needed = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        fits = isinstance(buffer, wgpu.GPUBuffer) and buffer.usage & needed == needed
        return int(buffer.size) if fits else None

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        with self._translated:
            self._device.queue.write_buffer(buffer, offset, data)

    async def flush(self) -> None:
        await wait(self._flush)

    def _flush(self) -> None:
        with self._translated:
            with self._lock:
                queue, receipt = self._queue, self._queue.submit([])
            queue.wait_for(receipt)

    async def compile(self, shaders: Sequence[Shader]) -> list[Pipeline]:
        return await wait(map_on_all_cores, self._compile, shaders)

    def _compile(self, shader: Shader) -> Pipeline:
        device, (source, bindings, features) = self._device, shader
        with self._translated:  # without the lock, which would stall the runs of other threads
            if bindings not in self._layouts:
                entries = [
                    {"binding": index, "visibility": "COMPUTE", "buffer": {"type": access}}
                    for index, access in enumerate(bindings)
                ]
                group = device.create_bind_group_layout(entries=entries)
                whole = device.create_pipeline_layout(bind_group_layouts=[group])
                self._layouts.setdefault(bindings, (group, whole))
            group, whole = self._layouts[bindings]
            return self._backend.create_pipeline(device, whole, source, features), group

    def bind(self, pipeline: Pipeline, spans: Sequence[Span]) -> BindGroup:
        entries = [{"binding": i, "resource": span._asdict()} for i, span in enumerate(spans)]
        with self._translated:
            return self._device.create_bind_group(layout=pipeline[1], entries=entries)

    def record(self, submissions: Sequence[Sequence[Command | Copy]]) -> Recording:
        return submissions

    def submit(self, recording: Recording) -> None:
        with self._translated:
            for commands in recording:
                self._queue.submit(commands)

    def copy(self, copies: Sequence[Copy]) -> None:
        self.submit([copies])

    def submit_for_reading(
        self, recording: Recording | None, spans: Sequence[Span], into: Buffer
    ) -> tuple[Queue, Receipt]:
        *earlier, last = recording or [[]]
        with self._translated:
            for commands in earlier:
                self._queue.submit(commands)
            return self._queue, self._queue.submit_for_reading(last, spans, into)

    async def read(
        self, buffer: Buffer, sizes: Sequence[int], receipt: tuple[Queue, Receipt]
    ) -> list[bytearray]:
        return await wait(self._read, buffer, sizes, *receipt)

    def _read(
        self, buffer: Buffer, sizes: Sequence[int], queue: Queue, receipt: Receipt
    ) -> list[bytearray]:
        with self._errors_of(queue):
            return queue.read(buffer, sizes, receipt)

    def stamp(self, recording: Recording) -> tuple[Queue, Stamps]:
        with self._translated:
            return self._queue, self._queue.stamp(recording)

    async def read_stamps(self, stamps: tuple[Queue, Stamps]) -> list[int]:
        return await wait(self._read_stamps, *stamps)

    def _read_stamps(self, queue: Queue, stamps: Stamps) -> list[int]:
        size = sum(8 * x.count for x in stamps.query_sets)
        with self._errors_of(queue):
            queue.wait_for(stamps.receipt)
            with self._lock:
                readback = self.create_buffer(size, "readback")
                receipt = queue.resolve(stamps, readback)
            (chunk,) = queue.read(readback, [size], receipt)
        ticks = np.frombuffer(chunk, np.int64).tolist()
        return [round(tick * queue.nanoseconds_a_tick) for tick in ticks]

    def _errors_of(self, queue: Queue) -> Translated:
        """Returns the context that translates a queue's errors.

        It raises if the device was replaced.
        """
        translated = self._translated
        if queue is not self._queue:
            raise DeviceLostError("the device was lost during the run.")
        return translated
