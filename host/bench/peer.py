"""Opens onnxruntime's sessions. Its CPU provider is the oracle, and its WebGPU one the peer."""

import functools
import os
from typing import Any

import numpy as np
import onnxruntime
import onnxruntime_ep_webgpu

VERSION = f"onnxruntime {onnxruntime.__version__}"


class Unavailable(Exception):
    """The peer cannot run here."""


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Threads that spin after a run would take cores from whatever is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def on_cpu(model: bytes | str, *, threads: int = 0) -> Any:
    """Returns a session on the CPU provider. With 0 `threads`, it takes one for each core."""
    options = _options()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@functools.cache
def _devices() -> list[Any]:
    """Registers the WebGPU provider, once, and returns its devices."""
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.set_default_logger_severity(4)
    library, name = onnxruntime_ep_webgpu.get_library_path(), onnxruntime_ep_webgpu.get_ep_name()
    onnxruntime.register_execution_provider_library("webgpu", library)
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def on_webgpu(model: bytes | str) -> Any:
    if not _devices():
        raise Unavailable("it finds no adapter")
    options = _options()
    options.add_provider_for_devices(_devices()[:1], {})
    # With the fallback, a provider that fails to start would be timed as the CPU provider.
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


def allocate(session: Any, shape: list[int], dtype: str) -> Any:
    """Returns a new OrtValue on the session's own device."""
    if session.get_providers()[0] == "CPUExecutionProvider":
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, dtype))
    return session.create_ortvalue_from_shape_and_type(shape, np.dtype(dtype).type, "webgpu")
