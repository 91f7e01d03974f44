"""The interface to a WebGPU library: the few calls in which wgpu and Dawn differ."""

import importlib
import importlib.util
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol

from pyweb.errors import DeviceError

_PACKAGES = {"dawn": "wgpudawn", "wgpu": "wgpu"}  # in order of preference
_MODULES = {"dawn": "pyweb.devices.native.dawn", "wgpu": "pyweb.devices.native.wgpu_native"}


class Backend(Protocol):
    """A module that wraps one library. Its functions take the library's objects, or C handles."""

    NAME: str
    wgpu: Any  # its package, with wgpu-py's API
    ffi: Any
    lib: Any  # webgpu.h, whose functions only log an error
    checked: Any  # the same functions, which raise it

    def open_device(self, adapter: Any, limits: Mapping[str, int]) -> Any:
        """Opens a device with timestamps and every optional feature that the adapter has."""

    def features_of(self, device: Any) -> set[str]:
        """Returns a device's optional features, of those that WebGPU has a name for."""

    def create_pipeline(
        self, device: Any, layout: Any, source: str, features: Collection[str]
    ) -> Any:
        """Compiles a shader. Several threads may do so at once."""

    def submit(self, queue: Any, commands: Any) -> int:
        """Submits a command buffer, and returns a number for `wait`. Later ones are larger."""

    def wait(self, device: Any, submission: int) -> None:
        """Waits until a submission has finished, or the device is lost."""

    def poll(self, device: Any) -> None:
        """Runs the callbacks that are due."""

    def mapped_range(self, buffer: Any, size: int) -> Any:
        """Returns the address of a buffer that is mapped for reading."""

    def timestamp_period(self, queue: Any) -> float:
        """Returns the nanoseconds of one tick."""


def _load(name: str) -> Backend:
    return importlib.import_module(_MODULES[name])


def candidates() -> Iterator[Backend]:
    """Yields the backend that PYWEB_BACKEND names, or else all that are installed, best first."""
    wanted = os.environ.get("PYWEB_BACKEND", "")
    if wanted and wanted not in _PACKAGES:
        raise DeviceError(f'PYWEB_BACKEND is {wanted!r}. Use "wgpu" or "dawn".')
    installed = [name for name, x in _PACKAGES.items() if importlib.util.find_spec(x)]
    if wanted and wanted not in installed:
        raise DeviceError(f"PYWEB_BACKEND is {wanted!r}, which needs pyweb's extra `{wanted}`.")
    yield from map(_load, [wanted] if wanted else installed)


def backend_of(device: Any) -> Backend:
    """Returns the backend of an application's own device."""
    package = type(device).__module__.partition(".")[0]
    for backend in (_load(name) for name, x in _PACKAGES.items() if x == package):
        if isinstance(device, backend.wgpu.GPUDevice):
            return backend
    raise DeviceError(f"a {type(device).__name__} is not a wgpu.GPUDevice.")
