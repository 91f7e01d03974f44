"""Rewrites a convolution or a pool that no kernel supports as several with smaller windows.

A kernel slides over at most three axes, and one invocation loops over a whole window.
"""

import dataclasses
import math
from typing import NamedTuple

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod, same
from pyweb.ir.tensor import Tensor, apply, replaced

_MOST_AXES = 3
_MOST_TRIPS = 60000


class Crop(NamedTuple):
    """The range of one axis that a window reads, and the window with its padding for that range."""

    start: Size
    length: Size
    window: p.Window


def crop(
    window: p.Window, spatial: int, *, size: Size, first: Size, positions: Size
) -> Crop | None:
    """Returns the range that a window reads along a spatial axis, or None if it is all padding.

    The window takes `positions` positions. The first starts at the element `first`, which is
    negative within the padding.
    """
    end = first + (positions - 1) * window.strides[spatial] + window.spans[spatial]
    low, high = max(first, 0), min(end, size)
    if low >= high:
        return None
    before = replaced(window.before, spatial, low - first)
    after = replaced(window.after, spatial, end - high)
    return Crop(low, high - low, dataclasses.replace(window, before=before, after=after))


def fits_a_kernel(tensor: Tensor, op: p.Conv | p.Pool) -> bool:
    trips_a_tap = tensor.inputs[1].shape[1] // 4 + 6 if isinstance(op, p.Conv) else 1
    kernel = op.window.kernel
    return len(kernel) <= _MOST_AXES and math.prod(kernel) * trips_a_tap <= _MOST_TRIPS


def with_smaller_windows(tensor: Tensor, op: p.Conv | p.Pool) -> Tensor:
    """Returns the same result from windows that are one step simpler. Narrow floats are widened."""
    inputs = [f.widened(x) for x in tensor.inputs]
    if isinstance(op, p.Pool):
        return _pooled(inputs[0], op).cast(tensor.dtype)
    return _convolved(inputs[0], inputs[1], op).cast(tensor.dtype)


def _pooled(x: Tensor, op: p.Pool) -> Tensor:
    window, rank = op.window, len(op.window.kernel)
    active = [spatial for spatial in range(rank) if not _is_idle(window, spatial)]
    if len(active) != 1:  # a sum or a maximum over a box is separable by axis
        for spatial in active:
            x = f.pool(op.function, x, _only(window, spatial, at=spatial, rank=rank))
        return x
    (spatial,) = active
    axis, positions = 2 + spatial, window.positions(x.shape[2:])[spatial]
    if positions == 1:
        return f.reduce(op.function, _taps(x, window, spatial, op.function), [axis])
    if rank > _MOST_AXES:
        before, size, after = x.shape[1:axis], x.shape[axis], x.shape[axis + 1 :]
        flat = x.reshape(x.shape[0], prod(before), size, prod(after))
        y = f.pool(op.function, flat, _only(window, spatial, at=0, rank=2))
        return y.reshape(*replaced(x.shape, axis, positions))
    halves = [_some_taps(x, window, spatial, taps) for taps in _halves(window.kernel[spatial])]
    parts = [f.pool(op.function, *half) for half in halves if half]
    return _combined(op.function, parts, like=f.pool(op.function, x, window))


def _convolved(x: Tensor, w: Tensor, op: p.Conv) -> Tensor:
    window, channels = op.window, int(w.shape[1])
    if all(count == 1 for count in window.positions(x.shape[2:])):
        return _as_a_product(x, w, op)
    if len(window.kernel) > _MOST_AXES:
        return _without_first_axis(x, w, op)
    spatial = max(range(len(window.kernel)), key=window.spans.__getitem__)
    parts = []
    if window.spans[spatial] > max(channels // 4, 1):
        for taps in _halves(window.kernel[spatial]):
            if half := _some_taps(x, window, spatial, taps):
                weights = w.narrow(2 + spatial, taps.start, len(taps))
                parts.append(f.conv(half[0], weights, half[1], op.groups))
    else:
        grouped = x.reshape(x.shape[0], op.groups, channels, *x.shape[2:])
        for some in _halves(channels):
            image = grouped.narrow(2, some.start, len(some))
            image = image.reshape(*replaced(x.shape, 1, op.groups * len(some)))
            parts.append(f.conv(image, w.narrow(1, some.start, len(some)), window, op.groups))
    return _combined("add", parts, like=f.conv(x, w, window, op.groups))


def _as_a_product(x: Tensor, w: Tensor, op: p.Conv) -> Tensor:
    """Returns a convolution whose window has one position as a product of matrices."""
    rank, depth = len(op.window.kernel), prod(w.shape[1:])
    for spatial in range(rank):
        x = _taps(x, op.window, spatial, "add")
    rows = x.reshape(x.shape[0], op.groups, depth).move(1, 0)
    columns = w.reshape(op.groups, w.shape[0] // op.groups, depth).move(1, 2)
    return f.matmul(rows, columns).move(0, 1).reshape(x.shape[0], w.shape[0], *[1] * rank)


def _without_first_axis(x: Tensor, w: Tensor, op: p.Conv) -> Tensor:
    """Returns a sum over the taps of the first spatial axis, whose positions join the batch."""
    window, batch = op.window, x.shape[0]
    positions = window.positions(x.shape[2:])[0]
    rest = p.Window(*(getattr(window, field.name)[1:] for field in dataclasses.fields(window)))
    x = f.pad(x, 2, window.before[0], window.after[0], value=0)
    parts = []
    for tap in range(window.kernel[0]):
        seen = x.narrow(2, tap * window.dilations[0], positions, step=window.strides[0])
        images = seen.move(2, 1).reshape(batch * positions, x.shape[1], *x.shape[3:])
        parts.append(f.conv(images, w.entry(2, tap), rest, op.groups))
    y = sum(parts[1:], parts[0])
    return y.reshape(batch, positions, *y.shape[1:]).move(1, 2)


def _halves(count: int) -> list[range]:
    return [range(count // 2), range(count // 2, count)]


def _combined(function: str, parts: list[Tensor], *, like: Tensor) -> Tensor:
    """Combines the results for the halves of a window. A half that sees only padding has none."""
    if not parts:
        return f.full(like.shape, f.identity_of(function, like.dtype), like.dtype)
    return apply(function, *parts) if len(parts) == 2 else parts[0]


def _is_idle(window: p.Window, spatial: int) -> bool:
    """Returns whether a window leaves a spatial axis as it is."""
    is_unpadded = same(window.before[spatial], 0) and same(window.after[spatial], 0)
    return is_unpadded and window.kernel[spatial] == window.strides[spatial] == 1


def _only(window: p.Window, spatial: int, *, at: int, rank: int) -> p.Window:
    """Returns a one-dimensional window: this one's axis `spatial`, moved to the axis `at`."""

    def alone(values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(values[spatial] if axis == at else 1 for axis in range(rank))

    return p.Window(
        kernel=alone(window.kernel),
        strides=alone(window.strides),
        dilations=alone(window.dilations),
        before=replaced((0,) * rank, at, window.before[spatial]),
        after=replaced((0,) * rank, at, window.after[spatial]),
    )


def _taps(x: Tensor, window: p.Window, spatial: int, function: str) -> Tensor:
    """Returns what the first position of a window sees along one spatial axis."""
    fill = f.identity_of(function, x.dtype)
    x = f.pad(x, 2 + spatial, window.before[spatial], window.after[spatial], value=fill)
    return x.narrow(2 + spatial, 0, window.kernel[spatial], step=window.dilations[spatial])


def _some_taps(
    x: Tensor, window: p.Window, spatial: int, taps: range
) -> tuple[Tensor, p.Window] | None:
    """Returns the image and the window for a range of the taps along one spatial axis."""
    kernel = (*window.kernel[:spatial], len(taps), *window.kernel[spatial + 1 :])
    seen = crop(
        dataclasses.replace(window, kernel=kernel),
        spatial,
        size=x.shape[2 + spatial],
        first=taps.start * window.dilations[spatial] - window.before[spatial],
        positions=window.positions(x.shape[2:])[spatial],
    )
    return (x.narrow(2 + spatial, seen.start, seen.length), seen.window) if seen else None
