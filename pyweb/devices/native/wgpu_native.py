"""The backend on wgpu-native, through wgpu-py.

wgpu-py has cffi parse the library's header in Python, at every import and again for each new type
that it names. That takes about a second in all. So the header is compiled once, into the cache, and
wgpu-py is handed the result while it is imported.
"""

import contextlib
import hashlib
import io
import runpy
from collections.abc import Collection, Mapping
from typing import Any

import cffi.recompiler

from pyweb._cache import cache
from pyweb._files import replacing
from pyweb.devices.features import WEBGPU_NAMES, directives

NAME = "wgpu"

_FEATURES = {"f16": WEBGPU_NAMES["f16"], "subgroups": "subgroup"}  # in wgpu's spelling
_FFI = cffi.FFI


def _compiled(header: str) -> Any:
    """Returns cffi's compiled form of a header, from the cache if it is there."""
    name = hashlib.sha256(f"{cffi.__version__} {header}".encode()).hexdigest()[:16] + ".py"
    with contextlib.suppress(OSError, SyntaxError, KeyError):
        return runpy.run_path(str(cache("headers") / name))["ffi"]
    parser = _FFI()
    parser.cdef(header)
    parser.set_source("wgpu_header", None)
    cffi.recompiler.make_py_source(parser, "wgpu_header", module := io.StringIO())
    with contextlib.suppress(OSError):
        with replacing(cache("headers") / name) as file:
            file.write(module.getvalue().encode())
        return runpy.run_path(str(cache("headers") / name))["ffi"]
    return parser  # the cache is read-only


class _CompiledFFI:
    """Stands in for `cffi.FFI`."""

    def cdef(self, header: str) -> None:
        self._ffi = _compiled(header)

    def set_source(self, name: str, source: None) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(self._ffi, name))
        return getattr(self, name)


cffi.FFI = _CompiledFFI
try:
    import wgpu as wgpu
    from wgpu.backends.wgpu_native import _api
finally:
    cffi.FFI = _FFI

ffi, lib, checked = _api.ffi, _api.lib, _api.libf


def open_device(adapter: Any, limits: Mapping[str, int]) -> Any:
    wanted = {"timestamp-query", *_FEATURES.values()}
    return adapter.request_device_sync(
        required_features=list(wanted & adapter.features), required_limits=limits
    )


def features_of(device: Any) -> set[str]:
    return {name for name, x in _FEATURES.items() if x in device.features}


def create_pipeline(device: Any, layout: Any, source: str, features: Collection[str]) -> Any:
    # naga takes the other features without their directives, and refuses those.
    module = device.create_shader_module(code=directives({"f16"} & set(features)) + source)
    stage = {"module": module, "entry_point": "main"}
    return device.create_compute_pipeline(layout=layout, compute=stage)


def submit(queue: Any, commands: Any) -> int:
    return int(lib.wgpuQueueSubmitForIndex(queue, 1, [commands]))


def wait(device: Any, submission: int) -> None:
    lib.wgpuDevicePoll(device, True, [submission])


def poll(device: Any) -> None:
    lib.wgpuDevicePoll(device, False, ffi.NULL)


def mapped_range(buffer: Any, size: int) -> Any:
    return lib.wgpuBufferGetMappedRange(buffer, 0, size)


def timestamp_period(queue: Any) -> float:
    return float(lib.wgpuQueueGetTimestampPeriod(queue))
