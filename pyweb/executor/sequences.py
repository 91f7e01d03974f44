"""What an executor does with a sequence whose length its plans do not know.

Such a sequence is a list of arrays, on the host or on the GPU. A plan can append to it by itself.
To look inside, it ends with a jump that names one of the operations here.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Copy, Span
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.buffers import Buffers, padded, write
from pyweb.ir import dtypes


def item_at(items: Sequence[Any], position: int) -> Any:
    if not -len(items) <= position < len(items):
        raise InputError(f"a sequence of {len(items)} has no position {position}")
    return items[position]


async def joinable(items: list[Any]) -> list[Any]:
    """Returns arrays to join. They are on the host if no binding could hold them together.

    A plan then cuts the result into tiles, as it does any large input.
    """
    on_gpu = [x for x in items if isinstance(x, DeviceArray)]
    size = padded(sum([padded(x.nbytes, 4) for x in items]))
    if not on_gpu or size <= on_gpu[0].lease.gpu.max_binding:
        return items
    return await transfer.on_host(items)


def pack(items: Sequence[Any], axis: int, *, new_axis: bool, buffers: Buffers | None) -> list[Any]:
    """Returns what a plan needs to join items along an axis, whatever their number.

    That is one vector with all their elements; then, for each item, where it starts in that vector
    and where it ends along the axis; and the shape of the result.
    """
    if not items:
        raise InputError("the sequence is empty")
    rank = len(items[0].shape) + new_axis
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} does not exist in {dtypes.describe(items[0])}")
    axis %= rank
    shapes = [(*x.shape[:axis], 1, *x.shape[axis:]) if new_axis else x.shape for x in items]
    # Exporters stand in for a missing part with an empty vector, whatever the rank.
    parts = [(x, shape) for x, shape in zip(items, shapes, strict=True) if x.nbytes]
    parts = parts or list(zip(items, shapes, strict=True))
    first, first_shape = parts[0]
    before, after = first_shape[:axis], first_shape[axis + 1 :]
    for x, shape in parts:
        if (x.dtype, len(shape), shape[:axis], shape[axis + 1 :]) != (
            first.dtype,
            rank,
            before,
            after,
        ):
            pair = f"{dtypes.describe(first)} and {dtypes.describe(x)}"
            raise InputError(f"{pair} cannot be joined along axis {axis}")
    elements, starts = _end_to_end([x for x, _ in parts], buffers)
    ends = list(itertools.accumulate(shape[axis] for _, shape in parts))
    whole = np.array([*before, ends[-1], *after], np.int64)
    return [elements, np.array(starts, np.int32), np.array(ends, np.int32), whole]


def concatenated(blocks: Sequence[Any], buffers: Buffers | None) -> Any:
    """Joins arrays along their first axis by copies alone. Returns None if that cannot be done."""
    first = blocks[0]
    if any((x.dtype, x.shape[1:]) != (first.dtype, first.shape[1:]) for x in blocks):
        return None
    if not any(isinstance(x, DeviceArray) for x in blocks):
        return np.concatenate(blocks)
    if any(x.nbytes % 4 for x in blocks[:-1]):
        return None
    elements, _ = _end_to_end(blocks, buffers)
    return elements.reshape((sum(x.shape[0] for x in blocks), *first.shape[1:]))


def _end_to_end(arrays: Sequence[Any], buffers: Buffers | None) -> tuple[Any, list[int]]:
    """Returns the arrays joined in one vector, and where each starts.

    On the GPU, each starts on a word boundary.
    """
    dtype = arrays[0].dtype
    if buffers is None or not any(isinstance(x, DeviceArray) for x in arrays):
        starts = itertools.accumulate((x.size for x in arrays[:-1]), initial=0)
        return np.concatenate([x.ravel() for x in arrays]), list(starts)
    *offsets, size = itertools.accumulate((padded(x.nbytes, 4) for x in arrays), initial=0)
    with buffers.gpu.exclusive():
        lease, copies = buffers.lease(size), []
        for x, offset in zip(arrays, offsets, strict=True):
            if isinstance(x, DeviceArray):
                source = Span(x.lease.span.buffer, 0, padded(x.nbytes, 4))
                copies.append(Copy(source, lease.span.buffer, offset))
            else:
                write(buffers.gpu, lease.span.buffer, x, offset=offset)
        buffers.gpu.copy(copies)
    elements = DeviceArray(lease, dtype, (size // dtype.itemsize,))
    return elements, [offset // dtype.itemsize for offset in offsets]
