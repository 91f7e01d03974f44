"""`OrtValue`: a tensor on the GPU or on the CPU."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.loader.feeds import as_array, own_dtype, public_dtype

Where = str | Device
_GPUS = ("webgpu", "cuda", "dml", "gpu")
_DLPACK_CPU = 1


def is_gpu(where: Where) -> bool:
    if not isinstance(where, Device) and str(where).lower() not in ("cpu", *_GPUS):
        raise InputError(f'{where!r} is no device. Use "webgpu", "cpu" or a pyweb.Device.')
    return isinstance(where, Device) or where.lower() != "cpu"


def _device(where: Where, number: int) -> Device:
    if number:
        raise InputError(f"there is no device_id {number}. Pass a pyweb.Device as device_type.")
    return where if isinstance(where, Device) else Device._default()


def element_type_of(element_type: Any) -> DType:
    """Returns the type that a NumPy type, or ONNX's number for one, stands for."""
    if isinstance(element_type, int):
        return dtypes.from_code(element_type)
    return own_dtype(np.dtype(element_type))


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise InputError(f"{list(shape)} is not a shape.")
    return tuple(map(int, shape))


def held(given: Any) -> Array:
    """Returns a caller's array in the type that pyweb holds it in."""
    array = as_array("the value", given)
    dtype = own_dtype(array.dtype)
    return array.view(dtype.numpy) if dtype.is_foreign else array.astype(dtype.numpy, copy=False)


class OrtValue:
    """A tensor on the GPU or on the CPU, or another value that a run returned.

    A `device_type` is "cpu", a `Device`, or for the default device "webgpu", "cuda" or "dml". On
    the CPU it shares the memory of the array that it was made from.
    """

    _value: Any

    def __init__(self) -> None:
        raise InputError("use OrtValue.ortvalue_from_numpy or another of its class methods.")

    @classmethod
    def _of(cls, value: Any) -> Self:
        made = cls.__new__(cls)
        made._value = value
        return made

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, /, device_type: Where = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        if not is_gpu(device_type):
            return cls._of(as_array("the value", numpy_obj))
        return cls._of(transfer.copy(held(numpy_obj), _device(device_type, device_id)._gpu))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reads the array's bits as another type of the same width."""
        dtype = dtypes.from_code(onnx_element_type)
        if data.itemsize * 8 != (dtype.packed or dtype.bits):
            raise InputError(f"{data.dtype} and {dtype} differ in width.")
        return cls._of(data.view(public_dtype(dtype) if dtype.is_foreign else dtype.numpy))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: Where = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Returns a tensor of zeros."""
        dtype = element_type_of(element_type)
        if not is_gpu(device_type):
            seen = public_dtype(dtype) if dtype.is_foreign else dtype.numpy
            return cls._of(np.zeros(checked_shape(shape), seen))
        gpu = _device(device_type, device_id)._gpu
        return cls._of(transfer.zeros(gpu, checked_shape(shape), dtype.numpy))

    @classmethod
    def from_buffer(
        cls, buffer: Any, shape: Sequence[int], element_type: Any, device: Device
    ) -> Self:
        """Returns a view of an application's `GPUBuffer`, on the device that `Device.wrap` gave."""
        dtype = element_type_of(element_type).numpy
        return cls._of(transfer.adopt(device._gpu, buffer, checked_shape(shape), dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Returns a value that shares the memory of any library's tensor on the CPU."""
        try:
            return cls._of(np.from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"DLPack can only share numbers on the CPU: {error}") from None

    def __dlpack__(self, **options: Any) -> Any:
        """Shares a tensor on the CPU. One on the GPU is read back, as consumers lack WebGPU."""
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    @property
    def _tensor(self) -> Array | DeviceArray:
        if not self.is_tensor():
            raise InputError("this value is no tensor.")
        tensor: Array | DeviceArray = self._value
        return tensor

    @property
    def _dtype(self) -> DType:
        dtype = self._tensor.dtype
        return dtypes.of(dtype) if dtype.names else own_dtype(dtype)

    def numpy(self) -> Any:
        return block(self.numpy_async(), on_gpu=isinstance(self._value, DeviceArray))

    async def numpy_async(self) -> Any:
        """Returns what `numpy` does, without blocking."""
        if not isinstance(self._value, DeviceArray):
            return self._value
        array = await transfer.download(self._value)
        return array.view(public_dtype(self._dtype)) if array.dtype.names else array

    def update_inplace(self, data: Any) -> None:
        """Overwrites the tensor with an array or another value of the same shape and type."""
        target, source = self._tensor, data._tensor if isinstance(data, OrtValue) else data
        home = target.lease.gpu if isinstance(target, DeviceArray) else None
        if isinstance(source, DeviceArray) and transfer.check_alive(source) is not home:
            source = data.numpy()
        array = source if isinstance(source, DeviceArray) else held(source)
        if (array.shape, array.dtype) != (target.shape, self._dtype.numpy):
            raise InputError(
                f"{dtypes.describe(array)} cannot be written to {dtypes.describe(target)}."
            )
        if isinstance(target, DeviceArray):
            transfer.assign(target, array)
        else:
            target[...] = source

    def data_ptr(self) -> Any:
        """Returns an address on the CPU, and the `GPUBuffer` on the GPU."""
        tensor = self._tensor
        return tensor.lease.span.buffer if isinstance(tensor, DeviceArray) else tensor.ctypes.data

    def device_name(self) -> str:
        return "webgpu" if isinstance(self._value, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue._of(self._value[0]).data_type()})"
        return f"tensor({self._dtype.onnx_name})"

    def element_type(self) -> int:
        return self._dtype.code

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False
