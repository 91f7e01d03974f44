"""A WebGPU device that sessions can share."""

import importlib
import warnings
from types import ModuleType
from typing import Any, Literal, Self

from pyweb._waiting import IN_BROWSER, block
from pyweb.devices.protocol import Gpu
from pyweb.errors import DeviceError, InputError
from pyweb.executor.programs import ProgramCache


def _implementation() -> ModuleType:
    return importlib.import_module(f"pyweb.devices.{'browser' if IN_BROWSER else 'native'}")


class Device:
    """The best adapter, or the best whose name contains the text `adapter`.

    Its sessions share their compiled programs.
    """

    def __init__(self, adapter: str | None = None) -> None:
        gpu = block(_implementation().open_gpu(adapter), instead="await Device.create(...)")
        self._programs = ProgramCache(gpu)

    @classmethod
    async def create(cls, adapter: str | None = None) -> Self:
        """Opens a device without blocking."""
        return cls._of(await _implementation().open_gpu(adapter))

    @classmethod
    def wrap(cls, device: Any) -> Self:
        """Uses an application's own device: a `GPUDevice` of the browser, or of wgpu-py."""
        return cls._of(_implementation().wrap(device))

    @staticmethod
    def _default() -> "Device":
        device = _Default.device or block(resolve("webgpu"))
        assert device
        return device

    @classmethod
    def _of(cls, gpu: Gpu) -> Self:
        device = cls.__new__(cls)
        device._programs = ProgramCache(gpu)
        return device

    @property
    def _gpu(self) -> Gpu:
        return self._programs.gpu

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
    """The device of all sessions that name none.

    It is one for the process, so that they can share tensors and programs.
    """

    device: Device | None = None
    warned = False


async def resolve(device: DeviceLike) -> Device | None:
    """Returns the device that a session's argument means, or None for the CPU."""
    if isinstance(device, Device):
        return device
    if device not in ("auto", "webgpu", "cpu"):
        raise InputError(f'{device!r} is no device. Use "auto", "webgpu", "cpu" or a pyweb.Device.')
    if device == "cpu":
        return None
    try:
        opened = _Default.device or await Device.create()
        _Default.device = _Default.device or opened  # another thread may have been faster
    except DeviceError as error:
        if device == "webgpu":
            raise
        if not _Default.warned:
            _Default.warned = True
            warnings.warn(f"pyweb runs on the CPU: {error}", RuntimeWarning, stacklevel=1)
    return _Default.device


def default_device() -> Device | None:
    """Returns what "auto" means, without looking again for an adapter that was not found."""
    return _Default.device or (None if _Default.warned else block(resolve("auto")))
