"""The functions that make an array from data, from a shape, or from a range."""

import math
from typing import Any

import numpy as np

from pyweb._waiting import block
from pyweb.api.device import Device, default_device, resolve
from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Dim, Size
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import OperandError, Tensor, constant, sizes
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._dtypes import DTypeLike, element_type, promoted_type
from pyweb.numpy._errors import ArrayTypeError, ArrayValueError
from pyweb.numpy._manipulation import stack
from pyweb.numpy._operation import operation, shape_of, size_of
from pyweb.numpy._running import array_on
from pyweb.numpy._tracing import common_type, current_trace, held, number_kind, tensor_of

DeviceLike = Any  # a `Device`, "webgpu", "cpu", or None for the default


def _device(device: DeviceLike) -> Device | None:
    if device is None:
        return default_device()
    return device if isinstance(device, Device) else block(resolve(device))


def _type(dtype: DTypeLike, default: DType) -> DType:
    return default if dtype is None else element_type(dtype)


def _has_arrays(items: Any) -> bool:
    if isinstance(items, list | tuple):
        return any(map(_has_arrays, items))
    return isinstance(items, Array | Dim)


def _has_float64(items: Any) -> bool:
    """Returns whether data holds NumPy's float64, and not only Python's floats."""
    if isinstance(items, list | tuple):
        return any(map(_has_float64, items))
    return type(items) not in (float, int, bool) and np.asarray(items).dtype == np.float64


def _on_host(data: Any, dtype: DType | None) -> dtypes.Array:
    """Returns data as one of NumPy's arrays. Python's floats are float32, and its ints int64."""
    is_python = isinstance(data, list | tuple | range | int | float)
    if is_python and dtype and not dtype.is_foreign:
        return np.array(data, dtype.numpy)
    array = held(data if isinstance(data, np.ndarray) else np.asarray(data))
    if is_python and not dtype:
        if array.dtype == np.float64 and not _has_float64(data):
            dtype = dtypes.FLOAT32
        elif array.dtype == np.intp:  # which is int32 under Pyodide
            dtype = dtypes.INT64
    own = dtypes.of(array.dtype)
    return array if dtype in (None, own) else _type(dtype, own).encode(own.decode(array))


def asarray(
    obj: Any, /, dtype: DTypeLike = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Array:
    """Returns an array of the data. An array keeps its type; Python's floats become float32."""
    wanted, trace = None if dtype is None else element_type(dtype), current_trace()
    if isinstance(obj, Array):
        stays = trace or device is None or _device(device) is obj._device
        if stays and wanted in (None, obj._type) and not obj._is_number:
            return Array._of(obj._value, obj._device, trace=obj._trace) if copy else obj
    if copy is False:
        raise ArrayValueError("asarray: copy is False, but the data has to be copied.")
    if isinstance(obj, Dim) or (isinstance(obj, Array) and stays):
        return _converted(obj, wanted)
    if isinstance(obj, list | tuple) and _has_arrays(obj):
        items = [x if number_kind(x) else asarray(x, wanted, device=device) for x in obj]
        return asarray(stack(items), wanted, device=device)
    array = _on_host(obj, wanted)
    return trace.array(constant(array.copy())) if trace else array_on(_device(device), array)


def array(obj: Any, /, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Array:
    """Does what `asarray` does, under NumPy's other name."""
    return asarray(obj, dtype, device=device, copy=True)


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """Returns a copy of any library's tensor on the CPU."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


@operation
def _converted(x: ArrayLike, dtype: DType | None) -> Tensor:
    return tensor_of(x, dtype)


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> Array:
    """Converts an array to another type. Floats are cut toward zero for an integer type."""
    return asarray(x, element_type(dtype), device=device, copy=copy or None)


def _anchor(device: DeviceLike) -> Array | None:
    """Returns an empty array, which makes an operation without other arrays run on a device."""
    if device is None or current_trace():
        return None
    return Array._of(np.zeros(0, np.uint8), _device(device))


@operation
def _full(shape: Any, value: ArrayLike, dtype: DType | None, anchor: Array | None) -> Tensor:
    wanted = shape_of(shape)
    if any(size < 0 for size in wanted):
        raise OperandError(f"{list(wanted)} is no shape")
    tensor = tensor_of(value, dtype)
    filled = f.full(wanted, 0, tensor.dtype) if tensor.is_empty else tensor.expand(*wanted)
    if filled.shape != wanted:
        raise OperandError(f"{tensor} cannot fill the shape {list(wanted)}")
    return filled


def full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: DeviceLike = None
) -> Array:
    """Returns an array with one value everywhere."""
    wanted = None if dtype is None else element_type(dtype)
    if wanted and wanted.is_integer and isinstance(fill_value, float):
        fill_value = int(fill_value)  # as float32, it could lose digits on its way
    return _full(shape, fill_value, wanted, _anchor(device))


def zeros(shape: Any, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Array:
    return full(shape, 0, _type(dtype, dtypes.FLOAT32), device=device)


def ones(shape: Any, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Array:
    return full(shape, 1, _type(dtype, dtypes.FLOAT32), device=device)


def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: DeviceLike = None
) -> Array:
    if device is None and isinstance(x, Array):
        device = x._home
    shape = x.shape if hasattr(x, "shape") else ()
    return full(shape, fill_value, _type(dtype, common_type(x)), device=device)


def zeros_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Array:
    return full_like(x, 0, dtype, device=device)


def ones_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: DeviceLike = None) -> Array:
    return full_like(x, 1, dtype, device=device)


empty, empty_like = zeros, zeros_like


@operation
def _arange(start: Size, stop: Size, step: Size, dtype: DType, anchor: Array | None) -> Tensor:
    count = dims.ceil_div(stop - start, step) if step > 0 else dims.ceil_div(start - stop, -step)
    steps = f.iota(count if count > 0 else 0, live=True)
    if not all(abs(x) <= dims.MAX_SIZE // 2 for x in (start, stop, step)):
        steps = steps.cast(dtypes.INT64)
    return (steps * step + start).cast(dtype)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
) -> Array:
    """Returns evenly spaced values from `start` on, and before `stop`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, end, step = (x.item() if isinstance(x, Array | np.generic) else x for x in bounds)
    if step == 0:
        raise ArrayValueError("arange: the step is zero.")
    if not any(isinstance(x, float) for x in (first, end, step)):
        return _arange(first, end, step, _type(dtype, dtypes.INT64), _anchor(device))
    count = max(math.ceil((end - first) / step), 0)
    values = float(first) + float(step) * np.arange(count)
    return asarray(values, _type(dtype, dtypes.FLOAT32), device=device)


@operation
def _linspace(
    start: ArrayLike, stop: ArrayLike, num: Any, dtype: DType, anchor: Array | None, *, ends: bool
) -> Tensor:
    count, precise = size_of(num), promoted_type(dtype, dtypes.FLOAT32)
    first, last = (tensor_of(x, precise) for x in (start, stop))
    intervals = dims.maximum(count - 1, 1) if ends else dims.maximum(count, 1)
    steps = f.along(f.iota(count, live=True), 0, 1 + max(first.rank, last.rank))
    values = first + steps.cast(precise) * ((last - first) / intervals)
    return f.where(f.eq(steps, sizes([intervals], steps.dtype)), last, values).cast(dtype)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: Any = 50,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    """Returns `num` evenly spaced floats from `start` to `stop`."""
    wanted = _type(dtype, common_type(start, stop, 0.0))
    if not wanted.is_float:
        raise ArrayTypeError(f"linspace: {wanted} is no float type. Use arange.")
    return _linspace(start, stop, num, wanted, _anchor(device), ends=endpoint)


def _diagonals(rows: Any, columns: Any) -> Tensor:
    """Returns column minus row for each element of a matrix."""
    return f.iota(size_of(columns), live=True) - f.iota(size_of(rows), live=True).unsqueeze(1)


@operation
def _eye(rows: Any, columns: Any, k: Any, dtype: DType, anchor: Array | None) -> Tensor:
    return f.eq(_diagonals(rows, columns), size_of(k)).cast(dtype)


def eye(
    n_rows: Any,
    n_cols: Any = None,
    /,
    k: Any = 0,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
) -> Array:
    """Returns a matrix with ones on the diagonal that lies `k` above the main one."""
    columns = n_rows if n_cols is None else n_cols
    return _eye(n_rows, columns, k, _type(dtype, dtypes.FLOAT32), _anchor(device))


def _matrices(x: ArrayLike) -> Tensor:
    if (tensor := tensor_of(x)).rank < 2:
        raise OperandError(f"{tensor} has fewer than two axes")
    return tensor


@operation
def tril(x: ArrayLike, /, k: Any = 0) -> Tensor:
    """Zeroes what lies above the diagonal `k`."""
    tensor = _matrices(x)
    return f.where(_diagonals(*tensor.shape[-2:]) <= size_of(k), tensor, 0)


@operation
def triu(x: ArrayLike, /, k: Any = 0) -> Tensor:
    """Zeroes what lies below the diagonal `k`."""
    tensor = _matrices(x)
    return f.where(_diagonals(*tensor.shape[-2:]) >= size_of(k), tensor, 0)
