"""TensorProto as a NumPy array, which views the model's bytes wherever the encoding allows."""

import functools
import math

import numpy as np

from pyweb.errors import Error, ModelError
from pyweb.frontend.reader.wire import LARGE, Extent, Message
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.primitives import LazyArray
from pyweb.ir.tensor import MAX_FOLDED, MAX_RANK
from pyweb.sources.blob import Bytes
from pyweb.sources.source import Source

_DIMS, _TYPE, NAME = 1, 2, 8
_FLOATS, _INT32S, _STRINGS, _INT64S, _DOUBLES, _UINT64S = 4, 5, 6, 7, 10, 11
RAW, _EXTERNAL_DATA, _DATA_LOCATION = 9, 13, 14
_COPIED_BYTES = 256  # so that planning never touches the file for a shape or a scalar
_MOST_ELEMENTS = 2**48


async def read_tensor(message: Message, source: Source) -> Array:
    array = await read_weight(message, source)
    if isinstance(array, LazyArray):
        data = await array.read(0, math.prod(array.shape) * array.dtype.itemsize)
        return np.frombuffer(data, array.dtype).reshape(array.shape)
    return array


async def read_weight(message: Message, source: Source) -> Array | LazyArray:
    """A large one is left where it is, if reading it would mean copying it."""
    try:
        dtype = dtypes.from_code(message.integer(_TYPE))
        shape = _shape(message.integers(_DIMS))
        count = math.prod(shape)
        needed = -(-count * (dtype.packed or dtype.bits) // 8)
        raw = None if dtype is dtypes.STRING else await _raw(message, needed, source)
        if isinstance(raw, Extent):
            blob, start, end = raw
            if end - start == needed > LARGE and (dtype.packed or not isinstance(blob, Bytes)):
                return LazyArray(dtype.numpy, tuple(shape), functools.partial(_part, raw, dtype))
            raw = await blob.read(start, end)
        flat = _typed(message, dtype) if raw is None else _from_bytes(raw, dtype)
        if dtype.packed and flat.size == needed:
            flat = dtypes.unpacked(flat.view(np.uint8), dtype.packed)[:count].view(dtype.numpy)
        if flat.size != math.prod(shape):
            raise ModelError(f"its shape is {shape}, but it holds {flat.size} elements")
    except Error as error:
        raise type(error)(f"tensor {message.text(NAME)!r}: {str(error).rstrip('.')}.") from None
    return (flat.copy() if flat.nbytes <= _COPIED_BYTES else flat).reshape(shape)


def _shape(sizes: Array) -> list[int]:
    shape: list[int] = sizes[: MAX_RANK + 1].tolist()
    fits = len(shape) <= MAX_RANK and all(0 <= size <= dims.MAX_SIZE for size in shape)
    if not fits or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise ModelError(f"its shape {shape} is not valid")
    return shape


async def _part(whole: Extent, dtype: DType, start: int, end: int) -> memoryview:
    """Bytes of the array, in which no type is packed. `start` is a multiple of 4."""
    each = 8 // dtype.packed if dtype.packed else 1
    data = await whole.blob.read(whole.start + start // each, whole.start - (-end // each))
    if dtype.packed:
        return dtypes.unpacked(np.frombuffer(data, np.uint8), dtype.packed)[: end - start].data
    return data


async def _raw(message: Message, needed: int, source: Source) -> memoryview | Extent | None:
    if message.integer(_DATA_LOCATION) == 1:
        return await _external(message, needed, source)
    return message.content(RAW) if RAW in message else None


def _typed(message: Message, dtype: DType) -> Array:
    if dtype is dtypes.STRING:
        return np.array(message.texts(_STRINGS), dtype=object)
    if dtype is dtypes.FLOAT32:
        return message.reals(_FLOATS)
    if dtype is dtypes.FLOAT64:
        return message.reals(_DOUBLES, "<f8")
    if dtype is dtypes.FLOAT16 or dtype.is_foreign:
        return message.integers(_INT32S).astype(f"u{dtype.bits // 8}").view(dtype.numpy)
    field = {dtypes.INT64: _INT64S, dtypes.UINT32: _UINT64S, dtypes.UINT64: _UINT64S}
    return message.integers(field.get(dtype, _INT32S)).astype(dtype.numpy)


def _from_bytes(data: memoryview, dtype: DType) -> Array:
    if len(data) % dtype.numpy.itemsize:
        raise ModelError(f"{len(data)} bytes are not a whole number of {dtype} elements")
    return np.frombuffer(data, dtype.numpy)


async def _external(message: Message, needed: int, source: Source) -> Extent:
    entries = {entry.text(1): entry.text(2) for entry in message.messages(_EXTERNAL_DATA)}
    location = entries.get("location", "")
    blob = await source.fetch(location)
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
    except ValueError:
        raise ModelError(f"its offset or length in {location!r} is not a number") from None
    if offset < 0 or length < 0 or offset + length > blob.size:
        raise ModelError(
            f"it lies at bytes {offset} to {offset + length} of {location!r}, which has {blob.size}"
        )
    return Extent(blob, offset, offset + length)


async def read_sparse_tensor(message: Message, source: Source) -> Array:
    values, indices = [await read_tensor(message.message(field), source) for field in (1, 2)]
    try:
        shape = _shape(message.integers(3))
        if (size := math.prod(shape) * values.itemsize) > MAX_FOLDED:
            raise ModelError(f"it would take {size:,} bytes, but the limit is {MAX_FOLDED:,}")
        if indices.dtype.kind != "i" or indices.shape[:1] != values.shape or (indices < 0).any():
            raise ModelError("it needs an index of at least 0 for each of its values")
        dense = (
            np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
        )
        places = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        dense.reshape(-1)[places] = values
    except (ModelError, IndexError, TypeError, ValueError, MemoryError) as error:
        raise ModelError(f"sparse tensor {message.message(1).text(NAME)!r}: {error}.") from None
    return dense
