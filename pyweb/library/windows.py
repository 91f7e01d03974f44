"""Convolution and pooling over [N, C, ...], with their padding."""

import dataclasses
import math
from collections.abc import Sequence

from pyweb.ir import dtypes, ops
from pyweb.ir.dims import Size, ceil_div, maximum, prod
from pyweb.ir.ops import along, clip, iota, pool, reduce, where, widened
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.conv_transpose import conv_transpose

Ints = Sequence[int]

_SMALL_WINDOW = 1024  # taps


def window_over(x: Tensor, kernel: Ints, *, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """Returns a validated window. `pads` has each axis's leading pad, then each trailing one."""
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * 2 * rank
    if not rank or {x.rank - 2, len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise OperandError(f"a window of {list(kernel)}, its strides or its pads do not suit {x}")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise OperandError("windows, strides and dilations must be positive, and pads not negative")
    return Window(
        kernel=tuple(kernel),
        strides=tuple(strides),
        dilations=tuple(dilations),
        before=tuple(pads[:rank]),
        after=tuple(pads[rank:]),
    )


def padded_to_same(x: Tensor, window: Window, *, more_before: bool = False) -> Window:
    """Returns the window padded so that it has one position for each stride of `x`."""
    totals = [
        maximum((ceil_div(size, stride) - 1) * stride + span - size, 0)
        for size, stride, span in zip(x.shape[2:], window.strides, window.spans, strict=True)
    ]
    less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    before, after = (more, less) if more_before else (less, more)
    return dataclasses.replace(window, before=before, after=after)


def convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, window: Window, *, groups: int
) -> Tensor:
    y = ops.conv(x, w, window, groups=groups)
    return y if bias is None else y + along(bias.reshape(w.shape[0]), 1, y.rank)


def transposed_convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, window: Window, *, extra: Ints, groups: int
) -> Tensor:
    """Returns a transposed convolution with its bias.

    `extra` is the output padding of each axis.
    """
    axes = zip(
        x.shape[2:], window.strides, window.spans, window.before, window.after, extra, strict=True
    )
    sizes = [(n - 1) * stride + span - a - b + more for n, stride, span, a, b, more in axes]
    y = conv_transpose(x, w, window, sizes=sizes, groups=groups)
    return y if bias is None else y + along(bias, 1, y.rank)


def max_pool(x: Tensor, window: Window) -> Tensor:
    """Returns the maximum of each window. `window` must come from `for_pooling`."""
    return pool("max", x.cast(dtypes.FLOAT32) if x.dtype.bits == 8 else x, window).cast(x.dtype)


def average_pool(x: Tensor, window: Window, *, ceil_mode: bool, count_padding: bool) -> Tensor:
    total = pool("add", widened(x), for_pooling(x, window, ceil_mode=ceil_mode))
    fits = all(count > 0 for count in window.positions(x.shape[2:]))
    if fits and not ceil_mode and (count_padding or not window.is_padded):
        return (total / math.prod(window.kernel)).cast(x.dtype)
    # Windows at the border have fewer taps that count. Their number is a product over the axes.
    for axis, (size, before, after) in enumerate(
        zip(x.shape[2:], window.before, window.after, strict=True)
    ):
        low, high = (0, before + size + after) if count_padding else (before, before + size)
        starts = iota(total.shape[2 + axis]) * window.strides[axis]
        step = window.dilations[axis]
        # These count each window's taps before the start, and before the end, of the counted range.
        skipped, reached = (
            clip((end + step - 1 - starts) / step, 0, window.kernel[axis]) for end in (low, high)
        )
        total = total / along((reached - skipped).cast(total.dtype), 2 + axis, x.rank)
    return total.cast(x.dtype)


def _with_ceil_mode(x: Tensor, window: Window) -> Window:
    """Pads the ends so that a last, partial window counts, unless it starts in the padding."""
    afters: list[Size] = []
    for size, before, after, span, stride in zip(
        x.shape[2:], window.before, window.after, window.spans, window.strides, strict=True
    ):
        last = ceil_div(size + before + after - span, stride) * stride
        last = last - stride if last >= size + before else last
        afters.append(maximum(last + span - size - before, 0))
    return dataclasses.replace(window, after=tuple(afters))


def for_pooling(x: Tensor, window: Window, *, ceil_mode: bool) -> Window:
    """Returns a pool's window with its padding adjusted for `x`, which may be smaller than it."""
    afters: list[Size] = []
    for size, before, after, span, stride in zip(
        x.shape[2:], window.before, window.after, window.spans, window.strides, strict=True
    ):
        # onnxruntime rounds a negative count of strides toward zero, so a window that overhangs by
        # less than a stride has one position, and by less than two has none.
        overhang = span - size - before - after
        afters.append(after + overhang - overhang // stride * stride if overhang > 0 else after)
    window = dataclasses.replace(window, after=tuple(afters))
    return _trimmed(x, _with_ceil_mode(x, window) if ceil_mode else window)


def _trimmed(x: Tensor, window: Window) -> Window:
    """Drops the taps of a large window that see only padding at every position."""
    if math.prod(window.kernel) <= _SMALL_WINDOW:
        return window
    kernel, befores, afters = list(window.kernel), list(window.before), list(window.after)
    for axis, (size, dilation) in enumerate(zip(x.shape[2:], window.dilations, strict=True)):
        for near, far in ((befores, afters), (afters, befores)):
            # Cutting to the size would take a plan for each size. Halving takes few.
            while kernel[axis] > 2 and size + near[axis] <= (kernel[axis] - 1) // 2 * dilation:
                dropped = kernel[axis] // 2
                kernel[axis] -= dropped
                far[axis] -= dropped * dilation
    return dataclasses.replace(
        window, kernel=tuple(kernel), before=tuple(befores), after=tuple(afters)
    )


def max_indices(x: Tensor, y: Tensor, window: Window, *, column_major: bool) -> Tensor:
    """Returns the flat index in `x` of the first element of each window that equals its `y`.

    The taps of a window lie along an extra last axis, which is reduced.
    """
    sizes, rank = x.shape[2:], x.rank + 1
    taps = iota(math.prod(window.kernel))
    planes = [along(iota(size, live=True), axis, rank) for axis, size in enumerate(x.shape[:2])]
    coordinates = [
        along(iota(y.shape[2 + axis], live=True), 2 + axis, rank) * window.strides[axis]
        + taps / math.prod(window.kernel[axis + 1 :]) % window.kernel[axis] * window.dilations[axis]
        - window.before[axis]
        for axis in range(len(sizes))
    ]
    seen = ops.gather(x, *planes, *coordinates, clamped=True)
    hit = ops.eq(seen, y.unsqueeze(-1))
    if x.dtype.is_float:
        hit |= apply("isnan", seen)
    index = (planes[0] * x.shape[1] + planes[1]) * prod(sizes)
    for axis, coordinate in enumerate(coordinates):
        hit &= (coordinate >= 0) & (coordinate < sizes[axis])
        index += coordinate * prod(sizes[:axis] if column_major else sizes[axis + 1 :])
    first = reduce("min", where(hit, taps, taps.size), [-1])
    chosen = reduce("add", where(ops.eq(taps, first), index, 0), [-1])
    return chosen.entry(-1, 0).cast(dtypes.INT64)
