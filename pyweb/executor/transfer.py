"""Moves arrays to the GPU, within it and back, outside any run."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Buffer, Copy, Gpu, Span
from pyweb.errors import DeviceLostError, InputError, UnsupportedError
from pyweb.executor.arrays import DeviceArray, Lease
from pyweb.executor.buffers import abandon, create, padded, write
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array

_QUAD = 16  # bytes that a kernel may read or write at once


def _check_type(dtype: np.dtype[Any]) -> None:
    if dtypes.of(dtype) in dtypes.ON_HOST:
        raise UnsupportedError(f"WebGPU has no {dtypes.of(dtype)}. Keep this tensor on the CPU.")


def zeros(gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    _check_type(dtype)
    with gpu.exclusive():
        span = create(gpu, padded(math.prod(shape) * dtype.itemsize or 1), "storage")
    return DeviceArray(Lease(gpu, span, functools.partial(abandon, gpu)), dtype, shape)


def adopt(gpu: Gpu, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """Returns a view of an application's buffer, which stays the application's to destroy."""
    _check_type(dtype)
    size = gpu.size_of(buffer)
    if size is None:
        raise InputError("pass a GPUBuffer with the usages STORAGE, COPY_SRC and COPY_DST.")
    needed = padded(math.prod(shape) * dtype.itemsize or 1, _QUAD)
    if size < needed:
        raise InputError(
            f"the buffer has {size:,} bytes, but {dtype} {list(shape)} needs {needed:,},"
            f" a multiple of {_QUAD}."
        )
    return DeviceArray(Lease(gpu, Span(buffer, 0, needed), release=None), dtype, shape)


def check_alive(array: DeviceArray) -> Gpu:
    """Returns an array's device. It raises an error if the array was lost with the device."""
    gpu = array.lease.gpu
    if array.lease.epoch is not gpu.epoch or gpu.is_lost:
        raise DeviceLostError("this tensor was lost with its device. Create it again.")
    return gpu


def _content(array: DeviceArray) -> Span:
    return Span(array.lease.span.buffer, 0, padded(array.nbytes, 4))


def assign(target: DeviceArray | Array, source: DeviceArray | Array) -> None:
    """Overwrites an array with one of its shape and type, from the host or from its own device."""
    if isinstance(target, np.ndarray):
        target[...] = source
        return
    gpu = check_alive(target)
    with gpu.exclusive():
        if isinstance(source, np.ndarray):
            write(gpu, target.lease.span.buffer, source)
        elif source.nbytes and source.lease.span.buffer != target.lease.span.buffer:
            gpu.copy([Copy(_content(source), target.lease.span.buffer)])


def copy(source: DeviceArray | Array, gpu: Gpu | None = None) -> DeviceArray | Array:
    """Returns a copy on `gpu`, or else where the source is."""
    if isinstance(source, DeviceArray):
        gpu = gpu or source.lease.gpu
    if gpu is None:
        return np.array(source)
    target = zeros(gpu, source.shape, source.dtype)
    assign(target, source)
    return target


async def download(array: DeviceArray) -> Array:
    return (await download_all([array]))[0]


async def on_host(arrays: Sequence[DeviceArray | Array]) -> list[Array]:
    """Returns arrays on the host. Those on the GPU are read back as many at a time as fit."""
    batches: list[list[DeviceArray]] = []
    room = 0
    for x in arrays:
        if isinstance(x, DeviceArray):
            if not batches or padded(x.nbytes, 4) > room:
                batches.append([])
                room = x.lease.gpu.max_binding
            batches[-1].append(x)
            room -= padded(x.nbytes, 4)
    read = iter([x for batch in batches for x in await download_all(batch)])
    return [next(read) if isinstance(x, DeviceArray) else x for x in arrays]


async def download_all(arrays: Sequence[DeviceArray]) -> list[Array]:
    """Reads arrays of one device back together."""
    (gpu,) = set(map(check_alive, arrays))
    sizes = [padded(x.nbytes, 4) for x in arrays]
    chunks = [bytearray() for _ in arrays]
    if sum(sizes):
        with gpu.exclusive():
            readback = create(gpu, sum(sizes), "readback")
            receipt = gpu.submit_for_reading(None, list(map(_content, arrays)), readback.buffer)
        chunks = await gpu.read(readback.buffer, sizes, receipt)
        with gpu.exclusive():
            gpu.destroy(readback.buffer)
    return [np.ndarray(x.shape, x.dtype, chunk) for x, chunk in zip(arrays, chunks, strict=True)]
