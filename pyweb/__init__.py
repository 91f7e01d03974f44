"""Runs ONNX models on any GPU through WebGPU, with onnxruntime's API.

The names below and `pyweb.backend` are the public API. Everything else is private.
"""

from pyweb._about import __version__, get_build_info, get_version_string
from pyweb._logging import set_default_logger_severity, set_default_logger_verbosity
from pyweb.api.binding import IOBinding
from pyweb.api.custom import custom_kernel, custom_op
from pyweb.api.device import Device
from pyweb.api.generate import Generation, generate
from pyweb.api.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from pyweb.api.providers import get_all_providers, get_available_providers, get_device
from pyweb.api.records import ModelMetadata, NodeArg, Stats
from pyweb.api.session import InferenceSession
from pyweb.api.values import OrtValue
from pyweb.diagnostics.check import Finding
from pyweb.errors import (
    DeviceError,
    DeviceLostError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)

__all__ = [
    "Device",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Finding",
    "Generation",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfMemoryError",
    "RunOptions",
    "SessionOptions",
    "Stats",
    "UnsupportedError",
    "__version__",
    "custom_kernel",
    "custom_op",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
