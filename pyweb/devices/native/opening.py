"""Finds adapters, and opens a device on one."""

import functools
import sys
from typing import Any

import wgpu

from pyweb._waiting import wait
from pyweb.devices.native import forking
from pyweb.devices.native.errors import Translated
from pyweb.devices.native.gpu import OPTIONAL_FEATURES, NativeGpu, described
from pyweb.devices.protocol import Adapter
from pyweb.errors import DeviceError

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
_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or a software one:"
    " apt install libvulkan1 mesa-vulkan-drivers.",
    "win32": "Update your GPU's driver to one with Direct3D 12 or Vulkan.",
    "darwin": "WebGPU needs Metal, which a virtual machine may not offer.",
}


def _found() -> list[Any]:
    """Returns the adapters, best first. OpenGL only repeats one that Vulkan serves better."""
    forking.check_not_inherited()
    forking.watch()
    found = [a for a in wgpu.gpu.enumerate_adapters_sync() if "GL" not in a.info["backend_type"]]
    ranks = {kind: rank for rank, kind in enumerate(_PREFERRED)}
    return sorted(found, key=lambda a: ranks.get(a.info["adapter_type"], ranks["Unknown"]))


def adapters() -> list[Adapter]:
    return list(map(described, _found()))


async def open_gpu(wanted: str | None) -> NativeGpu:
    """Opens the best adapter, or the best whose name and backend contain some text."""
    open_device = functools.partial(_open, wanted)
    return await wait(lambda: NativeGpu(open_device(), reopen=open_device))


def wrap(device: Any) -> NativeGpu:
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
    names = [f"{adapter.name} ({adapter.backend})" for adapter in map(described, found)]
    for adapter, name in zip(found, names, strict=True):
        if (wanted or "").casefold() in name.casefold():
            with Translated():
                features = list({"timestamp-query", *OPTIONAL_FEATURES} & adapter.features)
                return adapter.request_device_sync(
                    required_features=features, required_limits=_DEFAULT_LIMITS
                )
    raise DeviceError(f"no adapter is called {wanted!r}. There is {', '.join(names)}.")
