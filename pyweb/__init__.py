"""Runs ONNX models on any GPU through WebGPU, with onnxruntime's API.

The names below and `pyweb.backend` are the public API. Everything else is private.
"""

from pyweb._device import Device
from pyweb._options import SessionOptions
from pyweb._session import InferenceSession, NodeArg, Stats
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
    "InferenceSession",
    "InputError",
    "ModelError",
    "NodeArg",
    "OutOfMemoryError",
    "SessionOptions",
    "Stats",
    "UnsupportedError",
]
