"""Gathers from data that is larger than one binding.

Where the host can compute the indices, as for padding and resizing, a box of the result reads only
the band of the data that they reach. Otherwise it gathers from each chunk of the data, and keeps
what came from the right one.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pyweb.compiler.splitting.grids import Box, Grid, all_of, extents_of, overlap, shape_of
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import walk

_MOST_KNOWN = 2**22  # the largest index tensor that the host evaluates while planning


def known_indices(x: Tensor, op: p.Gather) -> list[Array | None]:
    """Returns the values of each index tensor, or None if it is dynamic or out of range."""
    known: list[Array | None] = []
    for index, size in zip(x.inputs[1:], shape_of(x.inputs[0]), strict=False):
        core, array = _before_broadcast(index), None
        if all(map(_is_known, walk([core], stop=lambda y: not _is_known(y)))):
            (values,) = evaluate([core])
            values = values.reshape((1,) * (index.rank - core.rank) + values.shape)
            if op.clamped:
                array = np.clip(values, 0, size - 1)
            elif -size <= values.min() and values.max() < size:
                array = values % size
        known.append(array)
    return known


def _is_known(x: Tensor) -> bool:
    """Returns whether the host can cheaply compute a tensor as the GPU would, given its inputs."""
    if int(x.size) > _MOST_KNOWN or isinstance(x.op, p.Deferred):
        return False
    is_plain = isinstance(x.op, p.Iota | p.Elementwise | p.View | p.Concat | p.Store)
    return x.is_constant or (is_plain and not x.dtype.is_float)


def _before_broadcast(x: Tensor) -> Tensor:
    while isinstance(x.op, p.Expand):
        x = x.inputs[0]
    return x


def gathered(
    x: Tensor,
    op: p.Gather,
    boxes: Sequence[Box],
    *,
    known: Sequence[Array | None],
    chunks_of: Callable[[Box], Grid],
    read: Callable[[Tensor, Box], Tensor],
) -> Tensor:
    """Returns the part of a gather that reads these boxes of its inputs.

    `chunks_of` returns a grid over the data whose tiles, clipped to a box, each fit a binding.
    """
    (data, *indices), picked = x.inputs, len(known)
    values = [None if array is None else _within(array, boxes[1]) for array in known]
    bands = [
        span if array is None else range(int(array.min()), int(array.max()) + 1)
        for span, array in zip(all_of(data), values, strict=False)
    ]
    band = (*bands, *boxes[0][picked:])
    absolute = [
        _from_the_front(read(index, boxes[1]), size, op, is_valid=array is not None)
        for index, size, array in zip(indices, shape_of(data), known, strict=False)
    ]
    shape = extents_of(boxes[1])
    result = None
    for tile in chunks_of(band).tiles(band):
        chunk = tuple(map(overlap, tile, band))
        if not all(map(_may_reach, values, chunk)):
            continue
        own = [position - span.start for position, span in zip(absolute, chunk, strict=False)]
        entries = f.gather(read(data, chunk), *(y.expand(*shape) for y in own), clamped=True)
        if result is not None:
            # Chunks ascend, so an index is in the last one that starts at or before it.
            reached = [y >= 0 for y, span in zip(own, chunk, strict=False) if span.start]
            for mask in reached:
                mask = mask.reshape(*mask.shape, *[1] * (data.rank - picked))
                entries = f.where(mask, entries, result)
        result = entries
    assert result is not None
    return result


def _within(array: Array, box: Box) -> Array:
    """Returns a box of an array, whose axes of size 1 broadcast."""
    axes = zip(array.shape, box, strict=True)
    return np.asarray(array[tuple(slice(x.start, x.stop) if n > 1 else slice(1) for n, x in axes)])


def _may_reach(values: Array | None, span: range) -> bool:
    return values is None or bool(((values >= span.start) & (values < span.stop)).any())


def _from_the_front(index: Tensor, size: int, op: p.Gather, *, is_valid: bool) -> Tensor:
    """Returns an index as int32 within its axis. One that is out of range fails the run."""
    index = _before_broadcast(index)
    if op.clamped:
        return f.clip(index, 0, size - 1).cast(dtypes.INT32)
    wrapped = f.where(index < 0, index + size, index).cast(dtypes.INT32)
    if is_valid:
        return wrapped
    zeros = f.stored(f.full((), 0, dtypes.INT32), resident=True).expand(size)  # it takes no memory
    return wrapped + f.gather(zeros, index)
