"""A WebGPU device that sessions can share."""

import threading
import warnings
from typing import Literal, Self

from pyweb._waiting import wait
from pyweb.devices.protocol import Gpu
from pyweb.errors import DeviceError, InputError


class Device:
    """Opens the best adapter, or the best whose name contains the text `adapter`."""

    def __init__(self, adapter: str | None = None) -> None:
        from pyweb.devices import native

        self._gpu: Gpu = native.open_gpu(adapter)

    @classmethod
    async def create(cls, adapter: str | None = None) -> Self:
        """The same without blocking."""
        return await wait(cls, adapter)

    @property
    def name(self) -> str:
        return self._gpu.adapter.name

    @property
    def is_software(self) -> bool:
        """Whether the CPU stands in for a GPU. That is right for tests, and slow."""
        return self._gpu.adapter.is_software

    def __repr__(self) -> str:
        return f"<pyweb.Device {self.name} ({self._gpu.adapter.backend})>"


DeviceLike = Device | Literal["auto", "webgpu", "cpu"]


class _Default:
    """The device of all sessions that name none."""

    lock = threading.Lock()
    device: Device | None = None
    warned = False

    @classmethod
    def open(cls) -> Device:
        with cls.lock:
            cls.device = cls.device or Device()
            return cls.device


async def resolve(device: DeviceLike) -> Device | None:
    """None stands for the CPU."""
    if isinstance(device, Device):
        return device
    if device not in ("auto", "webgpu", "cpu"):
        raise InputError(f'{device!r} is no device. Use "auto", "webgpu", "cpu" or a pyweb.Device.')
    try:
        return None if device == "cpu" else await wait(_Default.open)
    except DeviceError as error:
        if device == "webgpu":
            raise
        if not _Default.warned:
            _Default.warned = True
            warnings.warn(f"pyweb runs on the CPU: {error}", RuntimeWarning, stacklevel=1)
        return None
