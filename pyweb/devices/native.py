"""The device protocol on wgpu-py."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, groupby
from typing import Any, cast

import wgpu

from pyweb._waiting import wait
from pyweb.devices import forking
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
)
from pyweb.errors import DeviceError, DeviceLostError, OutOfMemoryError

_USAGES = {
    "storage": "STORAGE|COPY_SRC|COPY_DST",
    "uniform": "UNIFORM|COPY_DST",
    "readback": "MAP_READ|COPY_DST",
}
# wgpu-py would grant whatever the adapter has. Asking for WebGPU's defaults means that what runs
# here also runs in a browser. Only the size of a buffer is left at the adapter's limit.
_DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": 65535,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_OPTIONAL = {"shader-f16": "f16", "subgroup": "subgroups"}
_STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or a software one:"
    " apt install libvulkan1 mesa-vulkan-drivers.",
    "win32": "Update your GPU's driver to one with Direct3D 12 or Vulkan.",
    "darwin": "WebGPU needs Metal, which a virtual machine may not offer.",
}


def _described(adapter: Any) -> Adapter:
    info = adapter.info
    software = info["adapter_type"] == "CPU"
    return Adapter(info["device"], info["backend_type"], info["description"], software)


def _found() -> list[Any]:
    """Returns the adapters, best first. OpenGL only repeats one that Vulkan serves better."""
    forking.check_not_inherited()
    forking.watch()
    found = [a for a in wgpu.gpu.enumerate_adapters_sync() if "GL" not in a.info["backend_type"]]
    ranks = {kind: rank for rank, kind in enumerate(_PREFERRED)}
    return sorted(found, key=lambda a: ranks.get(a.info["adapter_type"], ranks["Unknown"]))


def adapters() -> list[Adapter]:
    return list(map(_described, _found()))


async def open_gpu(wanted: str | None) -> "NativeGpu":
    """Opens the best adapter, or the best whose name and backend contain some text."""
    return NativeGpu(await wait(_open, wanted), reopen=functools.partial(_open, wanted))


def wrap(device: Any) -> "NativeGpu":
    if not isinstance(device, wgpu.GPUDevice):
        raise DeviceError(f"a {type(device).__name__} is not a wgpu.GPUDevice.")
    forking.check_not_inherited()
    forking.watch()
    return NativeGpu(device)


def _open(wanted: str | None) -> Any:
    found = _found()
    if not found:
        advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
        raise DeviceError(f"no WebGPU adapter was found. {advice}")
    names = [f"{adapter.name} ({adapter.backend})" for adapter in map(_described, found)]
    for adapter, name in zip(found, names, strict=True):
        if (wanted or "").casefold() in name.casefold():
            with _Translated():
                features = list({"timestamp-query", *_OPTIONAL} & adapter.features)
                return adapter.request_device_sync(
                    required_features=features, required_limits=_DEFAULT_LIMITS
                )
    raise DeviceError(f"no adapter is called {wanted!r}. There is {', '.join(names)}.")


class _Translated:
    """Turns wgpu's errors into pyweb's, and remembers a loss. A forked child cannot enter."""

    lost = False

    def __enter__(self) -> None:
        forking.check_not_inherited()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, wgpu.GPUError | wgpu.GPUPipelineError | RuntimeError):
            return
        reason = " ".join(str(error).split())
        if isinstance(error, MemoryError) or "not enough memory" in reason.lower():
            raise OutOfMemoryError(f"the device has no memory left: {reason}") from error
        if self.lost or "is lost" in reason.lower():
            self.lost = True
            raise DeviceLostError(f"the device was lost: {reason}") from error
        raise DeviceError(f"the device refused a command: {reason}") from error


def _encode(encoder: Any, commands: Iterable[Command | Copy], **pass_options: Any) -> None:
    """Encodes commands. Neighbouring dispatches share a compute pass."""
    for kind, run in groupby(commands, type):
        if kind is Copy:
            for (source, start, size), target, offset in cast(Iterable[Copy], run):
                encoder.copy_buffer_to_buffer(source, start, target, offset, size)
            continue
        computing, current = encoder.begin_compute_pass(**pass_options), None
        for (pipeline, _), group, x, y in cast(Iterable[Command], run):
            if pipeline is not current:
                computing.set_pipeline(current := pipeline)
            computing.set_bind_group(0, group)
            computing.dispatch_workgroups(x, y)
        computing.end()


class NativeGpu:
    """A `protocol.Gpu` on the desktop. `reopen` opens another device after a loss."""

    def __init__(self, device: Any, reopen: Callable[[], Any] | None = None) -> None:
        # wgpu-native aborts if a buffer is destroyed between finishing and submitting commands.
        self._lock = threading.RLock()
        self._open = reopen
        self._use(device)

    def _use(self, device: Any) -> None:
        self.adapter = _described(device.adapter)
        self.can_time = "timestamp-query" in device.features
        self.features = frozenset(name for x, name in _OPTIONAL.items() if x in device.features)
        self.epoch = object()
        self._device = device
        self._translated = _Translated()
        limits = self._device.limits
        self.max_buffer: int = limits["max-buffer-size"]
        self.max_binding: int = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**32 - 256
        )
        self._layouts: dict[tuple[BindingType, ...], tuple[Any, Any]] = {}

    @property
    def is_lost(self) -> bool:
        # Every run asks this first, before it waits for a lock whose holder a fork left behind.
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
        with self._translated:
            return self._device.create_buffer(size=size, usage=_USAGES[role])

    def destroy(self, buffer: Buffer) -> None:
        if not forking.is_inherited():
            buffer.destroy()

    def abandon(self, buffer: Buffer) -> None:
        """Does nothing: wgpu-py frees a buffer with its last reference, once it is not in use."""

    def size_of(self, buffer: Buffer) -> int | None:
        fits = isinstance(buffer, wgpu.GPUBuffer) and buffer.usage & _STORAGE == _STORAGE
        return int(buffer.size) if fits else None

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        with self._translated:
            self._device.queue.write_buffer(buffer, offset, data)

    async def flush(self) -> None:
        await wait(self._flush)

    def _flush(self) -> None:
        with self._translated:
            with self._lock:
                self._device.queue.submit([])
            self._device.queue.on_submitted_work_done_sync()

    async def compile(self, shaders: Sequence[Shader]) -> list[Pipeline]:
        return [await wait(self._compile, *shader) for shader in shaders]

    def _compile(
        self, source: str, bindings: tuple[BindingType, ...], features: Sequence[str]
    ) -> Any:
        device = self._device
        # naga has no such line for subgroups.
        source = "enable f16; " * ("f16" in features) + source
        with self._translated:  # without the lock, which would stall the runs of other threads
            if bindings not in self._layouts:
                entries = [
                    {"binding": place, "visibility": "COMPUTE", "buffer": {"type": access}}
                    for place, access in enumerate(bindings)
                ]
                group = device.create_bind_group_layout(entries=entries)
                whole = device.create_pipeline_layout(bind_group_layouts=[group])
                self._layouts[bindings] = group, whole
            group, whole = self._layouts[bindings]
            stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
            return device.create_compute_pipeline(layout=whole, compute=stage), group

    def bind(self, pipeline: Pipeline, spans: Sequence[Span]) -> BindGroup:
        entries = [{"binding": i, "resource": span._asdict()} for i, span in enumerate(spans)]
        with self._translated:
            return self._device.create_bind_group(layout=pipeline[1], entries=entries)

    def record(self, commands: Sequence[Command | Copy]) -> Recording:
        return commands

    def submit(self, recording: Recording | None, copies: Sequence[Copy]) -> None:
        with self._translated:
            encoder = self._device.create_command_encoder()
            _encode(encoder, [*(recording or ()), *copies])
            self._device.queue.submit([encoder.finish()])

    def stamp(self, recording: Recording, into: Buffer, offset: int) -> None:
        with self._translated:
            queries = self._device.create_query_set(type="timestamp", count=2)
            resolved = self._device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")
            writes = {"beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}
            encoder = self._device.create_command_encoder()
            for command in recording:
                _encode(encoder, [command], timestamp_writes=writes | {"query_set": queries})
                if isinstance(command, Command):
                    encoder.resolve_query_set(queries, 0, 2, resolved, 0)
                    encoder.copy_buffer_to_buffer(resolved, 0, into, offset, 16)
                    offset += 16
            self._device.queue.submit([encoder.finish()])

    async def read(self, buffer: Buffer, sizes: Sequence[int]) -> list[bytearray]:
        return await wait(self._read, buffer, sizes)

    def _read(self, buffer: Buffer, sizes: Sequence[int]) -> list[bytearray]:
        with self._translated:
            buffer.map_sync("READ_NOSYNC", 0, sum(sizes))
            try:
                mapped = buffer.read_mapped(0, sum(sizes), copy=False)
                ends = accumulate(sizes)
                return [
                    bytearray(mapped[end - n : end]) for end, n in zip(ends, sizes, strict=True)
                ]
            finally:
                buffer.unmap()
