"""Finds adapters, and opens a device on one."""

import sys
from typing import Any

from pyweb._waiting import wait
from pyweb.devices.native import forking
from pyweb.devices.native.backend import Backend, backend_of, candidates
from pyweb.devices.native.errors import Translated
from pyweb.devices.native.gpu import NativeGpu, described
from pyweb.devices.native.notices import without_notices
from pyweb.devices.protocol import Adapter
from pyweb.errors import DeviceError

# A backend would grant whatever the adapter has. Asking for WebGPU's defaults means that what runs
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
_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_APIS = ("Vulkan", "Metal", "D3D12")
_ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or a software one:"
    " apt install libvulkan1 mesa-vulkan-drivers.",
    "win32": "Update your GPU's driver to one with Vulkan or Direct3D 12.",
    "darwin": "WebGPU needs Metal, which a virtual machine may not offer.",
}


def _rank(adapter: Any) -> tuple[int, bool]:
    """Returns an adapter's sort key. Vulkan precedes Direct3D, whose FXC compiler is slow."""
    kind = adapter.info["adapter_type"]
    rank = _PREFERRED.index(kind if kind in _PREFERRED else "Unknown")
    return rank, adapter.info["backend_type"] != "Vulkan"


def _adapters_of(backend: Backend) -> list[Any]:
    """Returns a backend's adapters, best first.

    OpenGL and Direct3D 11 are left out as duplicates.
    """
    forking.watch(backend.wgpu)
    with Translated(backend), without_notices():
        found = backend.wgpu.gpu.enumerate_adapters_sync()
    return sorted((x for x in found if x.info["backend_type"] in _APIS), key=_rank)


def _found() -> tuple[Backend, list[Any]]:
    """Returns the first backend that has a hardware adapter, or else any, with its adapters.

    Dawn refuses some old drivers that wgpu takes.
    """
    forking.check_not_inherited()
    without_hardware = []
    for backend in candidates():
        found = _adapters_of(backend)
        if found and found[0].info["adapter_type"] != "CPU":
            return backend, found
        without_hardware.append((backend, found))
    return max(without_hardware, key=lambda x: bool(x[1]))


def adapters() -> list[Adapter]:
    backend, found = _found()
    return [described(backend, adapter) for adapter in found]


async def open_gpu(wanted: str | None) -> NativeGpu:
    """Opens the best adapter, or the best whose name and backend contain some text."""
    return await wait(_open_gpu, wanted)


def _open_gpu(wanted: str | None) -> NativeGpu:
    backend, found = _found()
    device = _open(backend, found, wanted)
    return NativeGpu(backend, device, reopen=lambda: _open(backend, _adapters_of(backend), wanted))


def wrap(device: Any) -> NativeGpu:
    forking.check_not_inherited()
    backend = backend_of(device)
    forking.watch(backend.wgpu)
    return NativeGpu(backend, device)


def _open(backend: Backend, found: list[Any], wanted: str | None) -> Any:
    if not found:
        advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
        raise DeviceError(f"no WebGPU adapter was found. {advice}")
    names = [f"{x.info['device']} ({x.info['backend_type']})" for x in found]
    for adapter, name in zip(found, names, strict=True):
        if (wanted or "").casefold() in name.casefold():
            with Translated(backend):
                return backend.open_device(adapter, _DEFAULT_LIMITS)
    raise DeviceError(f"no adapter is called {wanted!r}. There is {', '.join(names)}.")
