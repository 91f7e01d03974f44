"""Converts between onnxruntime's `OrtValue`s and pyweb's. What is not converted is refused."""

import ctypes
from types import ModuleType
from typing import Any

import numpy as np

from pyweb.api.values import OrtValue, held
from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array


def own_value(value: Any) -> Any:
    """Returns a value of pyweb's that views one of onnxruntime's, also within a list.

    Anything else is returned as it is. The view is valid while the original lives.
    """
    if isinstance(value, list):
        return [x.numpy() if isinstance(x, OrtValue) else x for x in map(own_value, value)]
    if type(value).__name__ != "OrtValue" or isinstance(value, OrtValue):
        return value
    if not value.is_tensor() or value.device_name().lower() != "cpu":
        raise UnsupportedError("pyweb takes onnxruntime's OrtValues only as tensors on the CPU.")
    dtype = dtypes.from_code(value.element_type())
    if dtype is dtypes.STRING:
        return OrtValue.ortvalue_from_numpy(value.numpy())
    if dtype.packed:
        raise UnsupportedError(f"pyweb does not take onnxruntime's OrtValues of {dtype}.")
    return OrtValue.ortvalue_from_numpy_with_onnx_type(_memory_of(value), dtype.code)


def their_copy(onnxruntime: ModuleType, result: Any) -> Any:
    """Returns a result as onnxruntime's `OrtValue`, in memory that onnxruntime has allocated.

    A value that merely pointed at an array would dangle: what its `numpy` and DLPack return does
    not keep that array alive.
    """
    code, bits = _bits(result)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(bits.shape, code)
    _memory_of(value)[...] = bits
    return value


def their_view(onnxruntime: ModuleType, array: Array) -> Any:
    """Returns onnxruntime's `OrtValue` for memory that the caller owns."""
    code, bits = _bits(array)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code)


def _bits(result: Any) -> tuple[int, Array]:
    """Returns ONNX's number for a tensor's type, and its elements as unsigned integers."""
    if not isinstance(result, np.ndarray):
        raise UnsupportedError("pyweb gives onnxruntime's OrtValues only for tensors.")
    dtype = dtypes.of(held(result).dtype)
    if dtype is dtypes.STRING or dtype.packed:
        raise UnsupportedError(f"pyweb does not give onnxruntime's OrtValues of {dtype}.")
    return dtype.code, result.view(f"u{result.itemsize}")


def _memory_of(value: Any) -> Array:
    """Views a tensor's elements as unsigned integers. Its own `numpy` lacks some types."""
    width = dtypes.from_code(value.element_type()).bits // 8
    size = width * int(np.prod(value.shape()))
    memory: Any = (ctypes.c_byte * size).from_address(value.data_ptr()) if size else bytearray()
    return np.frombuffer(memory, f"u{width}").reshape(value.shape())
