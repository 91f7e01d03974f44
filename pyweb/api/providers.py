"""onnxruntime's names for where a model runs."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyweb._logging import WARNING, Log
from pyweb._waiting import IN_BROWSER
from pyweb.api.device import Device
from pyweb.errors import DeviceError, InputError

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

WEBGPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
_OTHER_GPUS = ("CUDA", "Dml", "CoreML", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX")
_GPUS = (WEBGPU, *(f"{name}ExecutionProvider" for name in _OTHER_GPUS))


def get_all_providers() -> list[str]:
    return [WEBGPU, CPU]


def get_available_providers() -> list[str]:
    """Returns the providers that work here.

    In a browser WebGPU is listed if its API is there, since asking for an adapter would block.
    """
    if IN_BROWSER:
        import js

        return [WEBGPU, CPU] if getattr(js.navigator, "gpu", None) else [CPU]
    try:
        Device._default()
    except DeviceError:
        return [CPU]
    return [WEBGPU, CPU]


def get_device() -> str:
    return "GPU" if WEBGPU in get_available_providers() else "CPU"


class Chosen(NamedTuple):
    on_cpu: bool
    memory_limit: int | None = None


def choose(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Chosen:
    """Returns what the first provider that pyweb knows asks for."""
    if not isinstance(providers, list | tuple | None):
        raise InputError(f"providers is a {type(providers).__name__}. Pass a list of names.")
    if options and len(options) != len(providers or ()):
        raise InputError("provider_options must have one dict for each of the providers.")
    for index, entry in enumerate(providers or ()):
        name, own = (entry, options[index] if options else {}) if isinstance(entry, str) else entry
        if name == CPU:
            return Chosen(on_cpu=True)
        if name != WEBGPU:
            _notice(name)
        if name in _GPUS:
            limit = own.get("gpu_mem_limit")
            if limit is not None and not str(limit).isdecimal():
                raise InputError(f"gpu_mem_limit is a whole number of bytes, not {limit!r}.")
            return Chosen(on_cpu=False, memory_limit=None if limit is None else int(limit))
    return Chosen(on_cpu=False)


@functools.cache
def warn_about_numpy() -> None:
    """Warns, once per process, that the CPU provider is NumPy here, and slow."""
    Log()(
        WARNING,
        "pyweb: %s runs the whole model on NumPy, which is slow. Leave providers out, or for a"
        " library that sets them, call pyweb.install().",
        CPU,
    )


@functools.cache
def _notice(name: str) -> None:
    """Logs how another provider's name is interpreted, once per process."""
    meaning = "stands for the GPU through WebGPU" if name in _GPUS else "is unknown, and is skipped"
    Log()(WARNING, "pyweb: %s %s.", name, meaning)
