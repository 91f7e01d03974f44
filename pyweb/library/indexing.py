"""Slices, indexing by arrays, and padding with an axis's own elements, as NumPy defines them."""

from collections.abc import Callable, Mapping, Sequence

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Shape, Size, ceil_div, prod, same
from pyweb.ir.ops import clip
from pyweb.ir.tensor import Tensor, apply, broadcast


def sliced(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    """Returns `start:end:step` of an axis. Bounds may be negative, or lie outside the axis."""
    return x.narrow(axis, *slice_bounds(x.shape[axis], start, end, step))


def slice_bounds(size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size, int]:
    """Returns the first index, the count and the step of a slice of an axis, as in ONNX."""
    if step > 0:
        start = _clamp_index(start, size, low=0, high=size)
        end = _clamp_index(end, size, low=0, high=size)
        count = ceil_div(end - start, step)
    else:
        start = _clamp_index(start, size, low=0, high=size - 1)
        end = _clamp_index(end, size, low=-1, high=size - 1)
        count = ceil_div(start - end, -step)
    count = count if size > 0 and count > 0 else 0
    return start, count, 1 if same(count, 1) else step


def picked(x: Tensor, indices: Mapping[int, Tensor], *, in_front: bool = False) -> Tensor:
    """Indexes some axes, in ascending order, by integer tensors that broadcast together.

    The indices' shape replaces those axes if they are adjacent. Otherwise, and with `in_front`, it
    comes first.
    """
    axes = list(indices)
    others = (axis for axis in range(x.rank) if axis not in indices)
    y = f.gather(x.permute(*axes, *others), *indices.values())
    if in_front or axes != list(range(axes[0], axes[-1] + 1)):
        return y
    count = len(broadcast(*(index.shape for index in indices.values())))
    return y.permute(*range(count, count + axes[0]), *range(count), *range(count + axes[0], y.rank))


def unravelled(flat: Tensor, shape: Shape) -> list[Tensor]:
    """Returns the coordinates along each axis of flat indices into a shape."""
    return [flat / prod(shape[i + 1 :]) % size for i, size in enumerate(shape)]


def with_ranges(
    x: Tensor,
    ranges: Sequence[tuple[Size, Size, int]],
    updates: Tensor,
    combine: Callable[[Tensor, Tensor], Tensor] = lambda old, new: new,
) -> Tensor:
    """Returns `x` with `updates` written to a slice, given by each axis's start, count and step.

    The updates have that slice's shape, or are a scalar. Each element looks up whether it lies in
    the slice, so this is elementwise work.
    """
    inside, live = f.full((), True, dtypes.BOOL), not (x.is_constant and updates.is_constant)
    for axis, (start, count, step) in enumerate(ranges):
        if step == 1 and same(count, x.shape[axis]):
            continue
        distance = f.iota(x.shape[axis], live=live) - start
        source = distance if step == 1 else distance / step
        is_hit = (source >= 0) & (source < count)
        if step != 1:
            is_hit &= f.eq(source * step, distance)
        inside &= f.along(is_hit, axis, x.rank)
        if updates.rank and not same(count, 1):
            updates = f.take(updates, source, axis, clamped=True)
    return f.where(inside, combine(x, updates), x)


def extended(x: Tensor, axis: int, *, before: Size, after: Size, mode: str) -> Tensor:
    """Pads an axis in the mode "edge", "reflect" or "wrap"."""
    size = x.shape[axis]
    return f.take(x, _source_index(f.iota(before + size + after) - before, size, mode), axis)


def _clamp_index(index: Size, size: Size, *, low: Size, high: Size) -> Size:
    """Returns a slice's bound counted from the front, and clamped to [low, high]."""
    index = index + size if index < 0 else index
    return low if index < low else high if index > high else index


def _source_index(index: Tensor, size: Size, mode: str) -> Tensor:
    """Maps indices that may lie outside an axis to the elements that the padding repeats."""
    if mode == "wrap":
        return apply("mod", index, size)
    if mode == "edge" or size == 1:
        return clip(index, 0, size - 1)
    return (size - 1) - abs(apply("mod", index, 2 * size - 2) - (size - 1))
