"""The device protocol on `navigator.gpu`, through Pyodide's FFI. `browser.js` is its other half."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from js import JSON
from pyodide.ffi import JsException, to_js

from pyweb._javascript import load_module
from pyweb._waiting import promised
from pyweb.devices import features
from pyweb.devices.protocol import (
    Adapter,
    BindGroup,
    Buffer,
    Command,
    Copy,
    Pipeline,
    Receipt,
    Recording,
    Role,
    Shader,
    Span,
    Stamps,
    count_shader,
)
from pyweb.errors import DeviceError, DeviceLostError, OutOfMemoryError

_Gpu = load_module("pyweb.devices").Gpu
_RESOURCES = count_shader().source, JSON.parse(features.TEXT)


async def _call(start: Any, *args: Any) -> Any:
    """Awaits a JavaScript function, and turns its errors into pyweb's."""
    try:
        return await promised(start, *args)
    except JsException as error:
        reason = " ".join(str(error.message).split())
        if error.name == "lost":
            raise DeviceLostError(f"the device was lost: {reason}") from None
        if error.name == "out-of-memory":
            raise OutOfMemoryError(f"the device has no memory left: {reason}") from None
        raise DeviceError(f"the device refused a command: {reason}") from None


async def open_gpu(wanted: str | None) -> "BrowserGpu":
    opened = await _call(_Gpu.open, *_RESOURCES)
    if opened is None:
        raise DeviceError(
            "no WebGPU adapter was found. Use a browser with WebGPU, on https or localhost."
            " Chromium on Linux may need --enable-unsafe-webgpu."
        )
    if (wanted or "").casefold() not in opened.name.casefold():
        raise DeviceError(f"no adapter is called {wanted!r}. There is {opened.name}.")
    return BrowserGpu(opened, is_own=True)


def wrap(device: Any) -> "BrowserGpu":
    if not hasattr(device, "createComputePipelineAsync"):
        raise DeviceError(f"a {type(device).__name__} is not a GPUDevice.")
    return BrowserGpu(_Gpu.new(device, *_RESOURCES), is_own=False)


class BrowserGpu:
    """A `protocol.Gpu` in the browser. One thread runs all Python there, so it needs no lock."""

    def __init__(self, gpu: Any, is_own: bool) -> None:
        self._is_own = is_own
        self._use(gpu)

    def _use(self, gpu: Any) -> None:
        self.features = frozenset(gpu.features)
        self.epoch = object()
        self.is_lost = False
        self.adapter = Adapter(gpu.name, "browser", "", bool(gpu.isSoftware))
        self.max_binding = int(gpu.maxBinding)
        self.max_buffer = int(gpu.device.limits.maxBufferSize)
        self.can_time = bool(gpu.canTime)
        self._gpu = gpu
        # Cached, since even looking up a method is a call into JavaScript.
        self._write, self._submit, self._read = gpu.write, gpu.submit, gpu.read

    async def reopen(self) -> None:
        if not self._is_own:
            raise DeviceLostError("the application's device was lost. Wrap a new one.")
        if (opened := await _call(_Gpu.open, *_RESOURCES)) is None:
            raise DeviceLostError("the device was lost, and the browser offers no other.")
        if self.is_lost:
            self._use(opened)

    async def _settled(self, start: Any, *args: Any) -> Any:
        """Awaits a JavaScript function, and notes if it finds the device lost."""
        epoch = self.epoch
        try:
            return await _call(start, *args)
        except DeviceLostError:
            self.is_lost |= epoch is self.epoch
            raise

    def exclusive(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def create_buffer(self, size: int, role: Role) -> Buffer:
        return self._gpu.createBuffer(size, role)

    def destroy(self, buffer: Buffer) -> None:
        buffer.destroy()

    def abandon(self, buffer: Buffer) -> None:
        buffer.destroy()

    def size_of(self, buffer: Buffer) -> int | None:
        return self._gpu.sizeOf(buffer) or None

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        self._write(buffer, offset, data)

    async def flush(self) -> None:
        await self._settled(self._gpu.flush)

    async def compile(self, shaders: Sequence[Shader]) -> list[Pipeline]:
        return list(await self._settled(self._gpu.compile, to_js(shaders)))

    def bind(self, pipeline: Pipeline, spans: Sequence[Span]) -> BindGroup:
        return self._gpu.bind(pipeline, to_js(spans))

    def record(self, submissions: Sequence[Sequence[Command | Copy]]) -> Recording:
        return to_js(submissions)

    def submit(self, recording: Recording) -> None:
        self._submit(recording)

    def copy(self, copies: Sequence[Copy]) -> None:
        self._submit(to_js([copies]))

    def submit_for_reading(
        self, recording: Recording | None, spans: Sequence[Span], into: Buffer
    ) -> Receipt:
        return self._submit(recording, to_js(spans), into)

    async def read(self, buffer: Buffer, sizes: Sequence[int], receipt: Receipt) -> list[bytearray]:
        targets = list(map(bytearray, sizes))
        await self._settled(self._read, buffer, sum(sizes), receipt, targets)
        return targets

    def stamp(self, recording: Recording) -> Stamps:
        return self._gpu.stamp(recording)

    async def read_stamps(self, stamps: Stamps) -> list[int]:
        return list(map(int, await self._settled(self._gpu.readStamps, stamps)))
