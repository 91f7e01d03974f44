"""Reads a TensorProto as a NumPy array, which views the model's bytes where the encoding allows."""

import functools
import math

import numpy as np

from pyweb.errors import Error, ModelError
from pyweb.frontend.onnx.reader.schema import (
    DataLocation,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
)
from pyweb.frontend.onnx.reader.wire import LARGE, Extent, Message
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.primitives import LazyArray
from pyweb.ir.tensor import MAX_FOLDED, MAX_RANK
from pyweb.sources.blob import Bytes
from pyweb.sources.source import Source

_COPIED_BYTES = 256  # so that planning never touches the file for a shape or a scalar
_MOST_ELEMENTS = 2**48


def read_entries(entries: list[Message]) -> dict[str, str]:
    """Returns a list of StringStringEntryProto as a dictionary."""
    key, value = StringStringEntryProto.KEY, StringStringEntryProto.VALUE
    return {entry.text(key): entry.text(value) for entry in entries}


async def read_tensor(message: Message, source: Source) -> Array:
    """Returns a tensor's content now, however large it is."""
    array = await read_weight(message, source)
    if isinstance(array, LazyArray):
        data = await array.read(0, math.prod(array.shape) * array.dtype.itemsize)
        return np.frombuffer(data, array.dtype).reshape(array.shape)
    return array


async def read_weight(message: Message, source: Source) -> Array | LazyArray:
    """Returns a tensor's content, or a `LazyArray` if it is large and reading it would copy it."""
    try:
        dtype = dtypes.from_code(message.integer(TensorProto.DATA_TYPE))
        shape = _checked_shape(message.integers(TensorProto.DIMS))
        count = math.prod(shape)
        needed = _stored_size(count, dtype)
        raw = None if dtype is dtypes.STRING else await _raw_data(message, needed, source)
        if isinstance(raw, Extent):
            blob, start, end = raw
            if end - start == needed > LARGE and (dtype.packed or not isinstance(blob, Bytes)):
                return LazyArray(
                    dtype.numpy, tuple(shape), functools.partial(_read_range, raw, dtype)
                )
            raw = await blob.read(start, end)
        flat = _typed_data(message, dtype) if raw is None else _from_bytes(raw, dtype)
        if dtype.packed and flat.size == needed:
            flat = dtypes.unpacked(flat.view(np.uint8), dtype.packed)[:count].view(dtype.numpy)
        if flat.size != math.prod(shape):
            raise ModelError(f"its shape is {shape}, but it holds {flat.size} elements")
    except Error as error:
        raise type(error)(
            f"tensor {message.text(TensorProto.NAME)!r}: {str(error).rstrip('.')}."
        ) from None
    return (flat.copy() if flat.nbytes <= _COPIED_BYTES else flat).reshape(shape)


def _checked_shape(sizes: Array) -> list[int]:
    shape: list[int] = sizes[: MAX_RANK + 1].tolist()
    fits = len(shape) <= MAX_RANK and all(0 <= size <= dims.MAX_SIZE for size in shape)
    if not fits or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise ModelError(f"its shape {shape} is not valid")
    return shape


async def _read_range(whole: Extent, dtype: DType, start: int, end: int) -> memoryview:
    """Returns bytes `start` to `end` of an array in memory, where a packed element takes a byte.

    `whole` has the array as the file stores it. `start` is a multiple of 4.
    """
    per_byte = 8 // dtype.packed if dtype.packed else 1
    first, last = start // per_byte, -(-end // per_byte)
    data = await whole.blob.read(whole.start + first, whole.start + last)
    if dtype.packed:
        return dtypes.unpacked(np.frombuffer(data, np.uint8), dtype.packed)[: end - start].data
    return data


async def _raw_data(message: Message, needed: int, source: Source) -> memoryview | Extent | None:
    """Returns a tensor's bytes or where they lie, or None if it lists its elements instead."""
    if message.integer(TensorProto.DATA_LOCATION) == DataLocation.EXTERNAL:
        return await _external_data(message, needed, source)
    return message.content(TensorProto.RAW_DATA) if TensorProto.RAW_DATA in message else None


def _typed_data(message: Message, dtype: DType) -> Array:
    """Returns the elements of a tensor that lists them in the repeated field for its type."""
    if dtype is dtypes.STRING:
        return np.array(message.texts(TensorProto.STRING_DATA), dtype=object)
    if dtype is dtypes.FLOAT32:
        return message.reals(TensorProto.FLOAT_DATA)
    if dtype is dtypes.FLOAT64:
        return message.reals(TensorProto.DOUBLE_DATA, "<f8")
    if dtype is dtypes.FLOAT16 or dtype.is_foreign:
        bit_patterns = message.integers(TensorProto.INT32_DATA)
        return bit_patterns.astype(f"u{dtype.bits // 8}").view(dtype.numpy)
    field = {
        dtypes.INT64: TensorProto.INT64_DATA,
        dtypes.UINT32: TensorProto.UINT64_DATA,
        dtypes.UINT64: TensorProto.UINT64_DATA,
    }
    return message.integers(field.get(dtype, TensorProto.INT32_DATA)).astype(dtype.numpy)


def _from_bytes(data: memoryview, dtype: DType) -> Array:
    if len(data) % dtype.numpy.itemsize:
        raise ModelError(f"{len(data)} bytes are not a whole number of {dtype} elements")
    return np.frombuffer(data, dtype.numpy)


async def _external_data(message: Message, needed: int, source: Source) -> Extent:
    """Returns where a tensor lies in its external file. Its length is `needed` unless stated."""
    entries = read_entries(message.messages(TensorProto.EXTERNAL_DATA))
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
    """Returns a SparseTensorProto as a dense array."""
    values, indices = [
        await read_tensor(message.message(field), source)
        for field in (SparseTensorProto.VALUES, SparseTensorProto.INDICES)
    ]
    try:
        shape = _checked_shape(message.integers(SparseTensorProto.DIMS))
        if (size := math.prod(shape) * values.itemsize) > MAX_FOLDED:
            raise ModelError(f"it would take {size:,} bytes, but the limit is {MAX_FOLDED:,}")
        if indices.dtype.kind != "i" or indices.shape[:1] != values.shape or (indices < 0).any():
            raise ModelError("it needs an index of at least 0 for each of its values")
        dense = (
            np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
        )
        flat_indices = (
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        )
        dense.reshape(-1)[flat_indices] = values
    except (ModelError, IndexError, TypeError, ValueError, MemoryError) as error:
        name = message.message(SparseTensorProto.VALUES).text(TensorProto.NAME)
        raise ModelError(f"sparse tensor {name!r}: {error}.") from None
    return dense


async def stored_bytes(message: Message, source: Source) -> Extent:
    """Returns where the bytes of a valid tensor with external data lie."""
    dtype = dtypes.from_code(message.integer(TensorProto.DATA_TYPE))
    count = math.prod(_checked_shape(message.integers(TensorProto.DIMS)))
    return await _external_data(message, _stored_size(count, dtype), source)


def _stored_size(count: int, dtype: DType) -> int:
    return -(-count * (dtype.packed or dtype.bits) // 8)
