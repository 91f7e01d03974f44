"""Operators that cut windows or boxes out of a tensor."""

from pyweb.frontend.onnx.ops.context import known_sizes
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.ops import along, eq, gather, iota, take, where
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.scatter import checked_index


@microsoft("UnfoldTensor")
def unfold_tensor(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    """Returns the windows along an axis, with each window's elements on a new last axis."""
    axis = x.axis(dim)
    if min(size, step) < 1 or x.shape[axis] < size:
        raise OperandError(f"axis {dim} of {x} has no windows of {size} in steps of {step}")
    starts = iota((x.shape[axis] - size) // step + 1, live=not x.is_constant) * step
    return take(x, starts.unsqueeze(1) + iota(size), axis, clamped=True).move(axis + 1, -1)


def _spread(first: Tensor, last: Tensor, count: Size) -> Tensor:
    """Returns `count` evenly spaced points from `first` to `last`. A single one lies halfway."""
    if count == 1:
        return (first + last) / 2
    steps = iota(count, live=True)
    coordinates = first + steps.cast(first.dtype) * ((last - first) / (count - 1))
    return where(eq(steps, count - 1), last, coordinates)


@microsoft("CropAndResize")
@wide
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    batches: Tensor,
    size: Tensor,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    """Samples boxes of (top, left, bottom, right), in which 0 and 1 are the image's end pixels."""
    one_of("mode", mode, "bilinear", "nearest")
    coordinates, inside = [], []
    for axis, count in zip((0, 1), known_sizes(size), strict=True):
        end = x.shape[2 + axis] - 1
        first, last = (boxes.narrow(1, axis + corner, 1) * end for corner in (0, 2))
        coordinate = _spread(first, last, count).unsqueeze(2 - axis)
        inside.append((coordinate >= 0) & (coordinate <= end))
        coordinates.append(where(inside[axis], coordinate, 0))
    image = along(checked_index(batches, x.shape[0]), 0, 3)

    def pixels(*whole: Tensor) -> Tensor:
        return gather(x.move(1, -1), image, *(n.cast(dtypes.INT32) for n in whole), clamped=True)

    def between(low: Tensor, high: Tensor, coordinate: Tensor) -> Tensor:
        return low + (high - low) * (coordinate - apply("floor", coordinate)).unsqueeze(-1)

    down, across = coordinates
    if mode == "nearest":
        y = pixels(down + 0.5, across + 0.5)
    else:
        upper, lower = (
            between(pixels(row, across), pixels(row, apply("ceil", across)), across)
            for row in (down, apply("ceil", down))
        )
        y = between(upper, lower, down)
    return where((inside[0] & inside[1]).unsqueeze(-1), y, extrapolation_value).move(-1, 1)
