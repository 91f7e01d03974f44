"""Says which box of each input a box of a primitive's result reads, and how it is computed.

For most primitives it is enough to map each input's axes to the result's. A primitive without such
a map cannot be split.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyweb.compiler.splitting.grids import Box, all_of, changed, extents_of, shape_of
from pyweb.compiler.windows import crop
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.primitives import Extents
from pyweb.ir.tensor import Tensor, make
from pyweb.kernels.core.step import MAX_INPUTS

# Maps each axis of an input to an axis of the result, or to None if it is read whole.
Follows = tuple[int | None, ...]


class Axes(NamedTuple):
    """`inputs` maps each input's axes to the result's. The axes in `whole` cannot be cut."""

    inputs: Sequence[Follows]
    whole: Sequence[int] = ()


class Footprint(NamedTuple):
    """A box of each input, and the function that computes the result's box from those parts."""

    boxes: Sequence[Box]
    compute: Callable[[Sequence[Tensor]], Tensor]


def axes_of(x: Tensor) -> Axes | None:
    """Returns how a primitive's input axes map to its result's, or None if that is not known."""
    op, inputs, last = x.op, x.inputs, x.rank - 1

    def batched(y: Tensor, *matrix: int | None) -> Follows:
        """Maps a broadcast input's leading axes to the result's, and its last ones to `matrix`."""
        return (*range(x.rank - len(matrix)), *matrix)[x.rank - y.rank :]

    match op:
        case p.Elementwise() | p.Store() | p.Expand():
            return Axes([batched(y) for y in inputs])
        case p.Permute():
            return Axes([tuple(map(op.order.index, range(x.rank)))])
        case p.Reduce() | p.Normalize() | p.Softmax():
            kept = tuple(None if axis in op.axes else axis for axis in range(x.rank))
            return Axes([kept], whole=op.axes)
        case p.MatMul():
            return Axes([batched(inputs[0], last - 1, None), batched(inputs[1], None, last)])
        case p.Attention():
            ends = [(last - 1, None), (None, None), (None, last), (last - 1, None)]
            return Axes([batched(y, *end) for y, end in zip(inputs, ends, strict=True)])
        case p.Gather():
            data, *indices = inputs
            entry = range(indices[0].rank, x.rank)
            picked = [None] * (data.rank - len(entry))
            return Axes([(*picked, *entry), *[tuple(range(entry.start))] * len(indices)])
        case p.Scan():
            kept = tuple(None if axis == op.axis else axis for axis in range(x.rank))
            return Axes([kept, (None,)][: len(inputs)], whole=[op.axis])
        case p.Argsort():
            return Axes([(0, None)], whole=[1])
        case p.Search():
            return Axes([(0, None), (0, 1)])
        case p.Greedy():
            return Axes([(0, None), (0, None, None)], whole=[1])
        case p.SampleCells():
            return Axes([(None, None, None, 1), (0, None), (0, None)])
        case p.Update():
            return Axes([(0, 1, None, 3), (0, 1, None, 3), (0,)], whole=[2])
        case p.Pool():
            return Axes([tuple(range(x.rank))])
        case p.Conv():
            image = (0, None if op.groups == 1 else 1, *range(2, x.rank))
            return Axes([image, (1, *[None] * last)])
    return None


def units_of(x: Tensor, axes: Axes) -> dict[int, int]:
    """Returns the axes along which a result may be cut, each with the multiple to cut it at."""
    units = {axis: 1 for axis in range(x.rank) if axis not in axes.whole}
    if isinstance(x.op, p.Conv) and x.op.groups > 1:
        units[1] = int(x.shape[1]) // x.op.groups
    return units


def footprint(x: Tensor, axes: Axes, box: Box) -> Footprint:
    """Returns what a box of a primitive's result reads, and how it is computed from that."""
    boxes = _followed(x, axes, box)
    if isinstance(x.op, p.Conv | p.Pool):
        return _of_windows(x, x.op, box, boxes)
    return Footprint(boxes, lambda parts: make(x.op, parts, extents_of(box), x.dtype))


def widest_reads(x: Tensor, axes: Axes, tile: Extents) -> list[Extents]:
    """Returns the largest box of each input that any tile of this shape reads."""
    reads = list(map(extents_of, _followed(x, axes, tuple(map(range, tile)))))
    if isinstance(x.op, p.Windowed):
        window = x.op.window
        walks = zip(tile[2:], window.strides, window.spans, strict=True)
        halos = ((count - 1) * stride + span for count, stride, span in walks)
        reads[0] = (*reads[0][:2], *map(min, halos, shape_of(x.inputs[0])[2:]))
    return reads


def _followed(x: Tensor, axes: Axes, box: Box) -> list[Box]:
    boxes = [
        tuple(
            span if axis is None or len(span) == 1 else box[axis]
            for span, axis in zip(all_of(y), follows, strict=True)
        )
        for y, follows in zip(x.inputs, axes.inputs, strict=True)
    ]
    if isinstance(x.op, p.Conv) and x.op.groups > 1:
        outputs, channels = int(x.shape[1]) // x.op.groups, int(x.inputs[1].shape[1])
        first, end = (channel // outputs * channels for channel in (box[1].start, box[1].stop))
        boxes[0] = changed(boxes[0], 1, range(first, end))
    return boxes


def _of_windows(x: Tensor, op: p.Conv | p.Pool, box: Box, boxes: list[Box]) -> Footprint:
    """Returns a window's footprint: the image's box with its halo, and the padding that is left."""
    image, window, shape = boxes[0], op.window, extents_of(box)
    sizes = shape_of(x.inputs[0])
    if isinstance(op, p.Conv):
        op = dataclasses.replace(op, groups=len(image[1]) // len(boxes[1][1]))
    for spatial, span in enumerate(box[2:]):
        first = span.start * window.strides[spatial] - window.before[spatial]
        seen = crop(window, spatial, size=sizes[2 + spatial], first=first, positions=len(span))
        if seen is None:
            return _of_padding(x, shape)
        image = changed(image, 2 + spatial, range(seen.start, seen.start + seen.length))
        window = seen.window
    cropped = dataclasses.replace(op, window=window)
    return Footprint([image, *boxes[1:]], lambda parts: make(cropped, parts, shape, x.dtype))


def _of_padding(x: Tensor, shape: Extents) -> Footprint:
    """Returns the footprint of windows that see only padding. It reads one element, as a dummy."""
    nothing = f.identity_of(x.op.function, x.dtype) if isinstance(x.op, p.Pool) else 0
    corners = [(range(1),) * x.rank] * len(x.inputs)
    return Footprint(corners, lambda _: f.full(shape, nothing, x.dtype))


def overhead(x: Tensor, input_index: int, read: Extents) -> float:
    """Returns the factor by which packing or stacking may enlarge the box `read` of an input."""
    op = x.op
    if isinstance(op, p.MatMul | p.Conv) and input_index == 1 and x.inputs[1].is_constant:
        columns = read[-1] if isinstance(op, p.MatMul) else read[0]
        if isinstance(op, p.Conv) and op.groups > 1 and int(x.inputs[1].shape[1]) > 1:
            columns = int(x.shape[1]) // op.groups
        return (columns + -columns % 4) / columns  # packed weights are padded to quads
    if isinstance(op, p.Argsort):  # its kernel keeps two orders of int32
        return 64 / x.inputs[0].dtype.bits
    if isinstance(op, p.Gather) and input_index > 0 and len(x.inputs) > MAX_INPUTS:
        # They are stacked as int64.
        return (len(x.inputs) - 1) * 64 / x.inputs[input_index].dtype.bits
    return 1
