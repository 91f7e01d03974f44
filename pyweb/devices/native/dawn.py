"""The backend on Dawn, through wgpudawn. Only it offers matrix units, and survives a GPU reset."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import wgpudawn
from wgpudawn.backends.dawn import _api, extras

from pyweb.devices.features import WEBGPU_NAMES, directives, matrix_features

NAME = "Dawn"
wgpu, ffi, lib, checked = wgpudawn, _api.ffi, _api.lib, _api.libf

_WAIT_NANOSECONDS = 100_000_000

with contextlib.suppress(RuntimeError):  # the application has started Dawn, with its own toggles
    extras.set_instance_extras(
        # Matrix units count as unsafe, since their WGSL may still change. So wgpudawn is pinned.
        enable_toggles=["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia"],
        disable_toggles=["timestamp_quantization"],
    )
_instance = _api.get_wgpu_instance()

# Dawn gives a future for a submission only if there is a callback. This one does nothing, so an
# interrupt inside it loses no work, and `_waiting` raises the interrupt again.
_on_done = ffi.callback("WGPUQueueWorkDoneCallback", lambda *_: None, onerror=lambda *_: None)
_WHEN_DONE = ffi.new(
    "WGPUQueueWorkDoneCallbackInfo *",
    {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _on_done},
)


def open_device(adapter: Any, limits: Mapping[str, int]) -> Any:
    # Without its own locks, Dawn could not take calls from the collector or from waiting threads.
    wanted = {"timestamp-query", "implicit-device-synchronization", *WEBGPU_NAMES.values()}
    return adapter.request_device_sync(
        required_features=list(wanted & adapter.features), required_limits=limits
    )


def features_of(device: Any) -> set[str]:
    features = {name for name, x in WEBGPU_NAMES.items() if x in device.features}
    if "matrix" in features:
        features.remove("matrix")
        for x in extras.get_adapter_properties(device.adapter)["subgroup_matrix_configs"]:
            types, shape = (x["component_type"], x["result_component_type"]), map(x.get, "mnk")
            features |= matrix_features(*types, shape, x["max_subgroup_size"])
    return features


def create_pipeline(device: Any, layout: Any, source: str, features: Collection[str]) -> Any:
    module = device.create_shader_module(code=directives(features) + source)
    # The blocking call would hold the device's lock until the driver has compiled.
    promise = device.create_compute_pipeline_async(layout=layout, compute={"module": module})
    return promise.sync_wait()


def submit(queue: Any, commands: Any) -> int:
    checked.wgpuQueueSubmit(queue, 1, [commands])
    return int(lib.wgpuQueueOnSubmittedWorkDone(queue, _WHEN_DONE[0]).id)


def wait(device: Any, submission: int) -> None:
    future = ffi.new("WGPUFutureWaitInfo *", {"future": {"id": submission}})
    while not future.completed:
        lib.wgpuInstanceWaitAny(_instance, 1, future, _WAIT_NANOSECONDS)
        poll(device)  # only this notices that the device is lost


def poll(device: Any) -> None:
    lib.wgpuInstanceProcessEvents(_instance)


def mapped_range(buffer: Any, size: int) -> Any:
    return lib.wgpuBufferGetConstMappedRange(buffer, 0, size)


def timestamp_period(queue: Any) -> float:
    return 1.0
