"""Operators that read an image at computed coordinates."""

import functools
import itertools
import math
from collections.abc import Sequence

from pyweb.frontend.onnx.ops.context import known_size, known_sizes, settled
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.frontend.onnx.ops.standard.resize import cubic_weight
from pyweb.frontend.onnx.ops.standard.windows import window_of
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import MAX_SIZE, Size, maximum, prod
from pyweb.ir.ops import along, clip, gather, iota, matmul, reduce, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.roi_align import SAMPLES_A_PART, sample_cells
from pyweb.library.scatter import checked_index

_FAR = 2**30  # coordinates are cut off here, to stay within int32


def _taps(
    coordinate: Tensor, size: Size, *, mode: str, padding: str
) -> list[tuple[Tensor, Tensor]]:
    """Returns the (index, weight) pairs that interpolate at `coordinate` along an axis of `size`.

    `padding` is "zeros", "border", "reflection" about the image's edges, or "mirror" about the
    centres of its end pixels. For "border", the gather that reads the indices clamps them.
    """
    coordinate = clip(coordinate, -_FAR, _FAR)
    base = apply("round" if mode == "nearest" else "floor", coordinate)
    taps = []
    for tap in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        index, distance = base.cast(dtypes.INT32) + tap, coordinate - base - tap
        if mode == "nearest":
            weight = f.full((), 1, coordinate.dtype)
        else:
            weight = 1 - abs(distance) if mode == "linear" else cubic_weight(distance)
        if padding == "zeros":
            weight = where((index >= 0) & (index < size), weight, 0)
        elif padding == "reflection":
            index = apply("min", index % (2 * size), (-1 - index) % (2 * size))
        elif padding == "mirror":
            index = (size - 1) - abs(index % maximum(2 * size - 2, 1) - (size - 1))
        taps.append((index, weight))
    return taps


def _weighted_neighbours(
    image: Tensor,
    leading: Sequence[Tensor],
    coordinates: Sequence[Tensor],
    *,
    mode: str,
    padding: str,
) -> list[Tensor]:
    """Returns the weighted neighbours of each point, whose sum is the interpolated value.

    The image is [leading axes, spatial axes, channels]. `leading` has integer indices into the
    former, and `coordinates` has a fractional coordinate for each spatial axis.
    """
    sizes = image.shape[len(leading) : -1]
    axes = [
        _taps(coordinate, size, mode=mode, padding=padding)
        for coordinate, size in zip(coordinates, sizes, strict=True)
    ]
    terms = []
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        weight = functools.reduce(Tensor.__mul__, weights).unsqueeze(-1)
        terms.append(gather(image, *leading, *indices, clamped=True) * weight)
    return terms


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__add__, terms)


@op("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode = mode.removeprefix("bi")
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    dtype = x.dtype if x.dtype is dtypes.FLOAT64 else dtypes.FLOAT32
    coordinates = []
    for axis, size in enumerate(x.shape[2:]):
        share = grid.entry(-1, x.rank - 3 - axis).cast(dtype) + 1
        coordinates.append(share / 2 * (size - 1) if align_corners else (share * size - 1) / 2)
    padding = "mirror" if align_corners and padding_mode == "reflection" else padding_mode
    batch = along(iota(x.shape[0], live=True), 0, x.rank - 1)
    image = x.cast(dtype).move(1, -1)
    terms = _weighted_neighbours(image, [batch], coordinates, mode=mode, padding=padding)
    return _sum(terms).move(-1, 1).cast(x.dtype)


@op("AffineGrid")
@wide
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *extents = known_sizes(size)
    rank = len(extents)
    columns = theta.reshape(batch, *[1] * rank, rank, rank + 1)
    grid = columns.entry(-1, rank)
    for axis, n in enumerate(extents):
        twice = iota(n).cast(theta.dtype) * 2
        unit = twice / maximum(n - 1, 1) - 1 if align_corners else (twice + 1) / n - 1
        grid = grid + columns.entry(-1, rank - 1 - axis) * along(unit, axis, rank + 1)
    return grid


@op("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batches: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Samples each bin of each box as one cell, with a sample grid that suits the box's size."""
    one_of("mode", mode, "avg", "max")
    one_of(
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
        "half_pixel",
        "output_half_pixel",
    )
    if rois.is_empty:
        return f.full((0, x.shape[1], output_height, output_width), 0, x.dtype)
    centred = coordinate_transformation_mode == "half_pixel"
    count, bins = rois.shape[0], (output_height, output_width)
    boxes = (widened(rois) * spatial_scale - (0.5 if centred else 0.0)).reshape(count, 1, 1, 4)
    starts, steps, densities = [], [], []
    for axis in range(2):
        start = boxes.entry(-1, 1 - axis)
        extent = boxes.entry(-1, 3 - axis) - start
        step = (extent if centred else apply("max", extent, 1)) / bins[axis]
        starts.append(start + along(iota(bins[axis]).cast(step.dtype), 1 + axis, 3) * step)
        steps.append(step)
        if sampling_ratio > 0:
            densities.append(f.full((), sampling_ratio, dtypes.INT32))
        else:
            density = where(step > 0, apply("min", apply("ceil", step), _FAR), 0)
            densities.append(density.cast(dtypes.INT32))
    rows, columns = densities
    y = sample_cells(
        "add" if mode == "avg" else "max",
        widened(x).move(1, -1),
        image=along(checked_index(batches, x.shape[0]), 0, 3),
        bounds=[*starts, *steps],
        grid=(rows, columns),
        parts=_parts_for(rows, columns),
    )
    samples = (rows * columns).unsqueeze(-1)
    y = where(samples > 0, y / samples.cast(y.dtype) if mode == "avg" else y, 0)
    return y.move(-1, 1).cast(x.dtype)


def _parts_for(rows: Tensor, columns: Tensor) -> Size:
    """Returns how many parts the densest sample grid must be split into.

    It is nearly always one.
    """
    samples = rows.cast(dtypes.INT64) * columns.cast(dtypes.INT64)
    needed = (reduce("max", samples, range(samples.rank)) - 1) / SAMPLES_A_PART + 1
    # Reading it back keeps a few fed boxes from being built into the plan as constants.
    parts = known_size(needed if needed.is_constant else settled(needed)[0])
    if parts * SAMPLES_A_PART > MAX_SIZE:
        raise OperandError(f"a box is so large that one bin has over {MAX_SIZE:,} samples")
    return parts


op("RoiAlign", since=10)(
    functools.partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)


@op("MaxRoiPool")
@wide
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """Takes the maximum one axis at a time, with the pixels outside each bin masked."""
    y = gather(x, rois.entry(1, 0).cast(dtypes.INT32))
    boxes = apply("floor", rois * spatial_scale + 0.5).reshape(rois.shape[0], 1, 1, 1, 1, 5)
    for axis, bins in enumerate(pooled_shape):
        start = boxes.entry(-1, 2 - axis)
        step = apply("max", boxes.entry(-1, 4 - axis) - start + 1, 1) / bins
        index = along(iota(bins).cast(x.dtype), 2 + axis, 5)
        coordinate = along(iota(x.shape[2 + axis]).cast(x.dtype), 3 + axis, 5) - start
        low, high = apply("floor", index * step), apply("ceil", (index + 1) * step)
        masked = where((coordinate >= low) & (coordinate < high), y.unsqueeze(2 + axis), -math.inf)
        y = reduce("max", masked, [3 + axis]).entry(3 + axis, 0)
    return where(y > -math.inf, y, 0)


@op("DeformConv")
@wide
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Samples the shifted taps as [batch, offset group, tap, pixel, channel], then multiplies."""
    window = window_of(
        x, list(map(int, w.shape[2:])), strides=strides, dilations=dilations, pads=pads
    )
    (batch, channels, *extents), counts = x.shape, window.positions(x.shape[2:])
    taps, pixels = math.prod(window.kernel), prod(counts)
    shifts = offset.reshape(batch, offset_group, taps, len(counts), pixels)
    coordinates = []
    for axis, count in enumerate(counts):
        tap = iota(taps) / math.prod(window.kernel[axis + 1 :]) % window.kernel[axis]
        position = iota(pixels) / prod(counts[axis + 1 :]) % count
        start = position * window.strides[axis] - window.before[axis]
        regular = tap.unsqueeze(1) * window.dilations[axis] + start
        coordinates.append(regular.cast(x.dtype) + shifts.entry(3, axis))
    image = x.reshape(batch, offset_group, channels // offset_group, *extents).move(2, -1)
    leading = [along(iota(batch), 0, 4), along(iota(offset_group), 1, 4)]
    samples = _sum(
        _weighted_neighbours(image, leading, coordinates, mode="linear", padding="zeros")
    )
    if mask is not None:
        samples = samples * mask.reshape(batch, offset_group, taps, pixels, 1)
    columns = samples.permute(0, 1, 4, 2, 3).reshape(batch, group, channels // group * taps, pixels)
    y = matmul(w.reshape(group, w.shape[0] // group, columns.shape[2]), columns)
    y = y.reshape(batch, w.shape[0], *counts)
    return y if bias is None else y + along(bias, 1, y.rank)
