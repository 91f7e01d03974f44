"""The adjoints of sliding windows: transposed convolution and col2im.

In a transposed convolution, outputs that are a stride apart use the same taps. They form a phase.
So it is one ordinary convolution with a set of channels for each phase, whose results are then
interleaved (the sub-pixel form). No zero is inserted into the input.
"""

from collections.abc import Sequence

from pyweb.ir import ops as f
from pyweb.ir.dims import Shape, Size, prod
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, replaced


def conv_transpose(
    x: Tensor, w: Tensor, window: Window, *, sizes: Sequence[Size], groups: int = 1
) -> Tensor:
    """Returns the transposed convolution of `x` [N, C, ...] with `w` [C, M / groups, ...].

    The result is [N, M, *sizes]. Along each axis it starts `window.before` elements into the full
    output, and has zeros where it reaches past the end. `window.after` is not read.
    """
    rank, batch, per_group = len(window.kernel), x.shape[0], w.shape[1]
    filters = _phase_filters(w, window, groups)
    taps = tuple(map(int, filters.shape[2:]))
    ones, overhang = (1,) * rank, tuple(n - 1 for n in taps)
    everywhere = Window(taps, strides=ones, dilations=ones, before=overhang, after=overhang)
    y = f.conv(x, filters, everywhere, groups=groups)

    # [N, group, *phases, channel, *positions] to [N, group, channel, position, phase, ...]
    positions = y.shape[2:]
    interleaved = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = y.reshape(batch, groups, *window.strides, per_group, *positions)
    y = y.permute(0, 1, 2 + rank, *interleaved)
    lengths = (n * stride for n, stride in zip(positions, window.strides, strict=True))
    y = y.reshape(batch, groups * per_group, *lengths)

    for axis, (start, size) in enumerate(zip(window.before, sizes, strict=True), 2):
        missing = start + size - y.shape[axis]
        if missing > 0:
            y = f.pad(y, axis, before=0, after=missing, value=0)
        y = y.narrow(axis, start, size)
    return y


def _phase_filters(w: Tensor, window: Window, groups: int) -> Tensor:
    """Returns the ordinary convolution's weights: [group × phases × channel, C / groups, *taps]."""
    inputs, per_group = w.shape[0] // groups, w.shape[1]
    for axis in reversed(range(len(window.kernel))):
        w = _split_phases(w, 2 + axis, stride=window.strides[axis], dilation=window.dilations[axis])
    taps = w.shape[2::2]
    w = w.reshape(groups, inputs, *w.shape[1:])
    tap_axes, phase_axes = range(3, w.rank, 2), range(4, w.rank, 2)
    w = w.permute(0, *phase_axes, 2, 1, *tap_axes)
    return w.reshape(groups * prod(window.strides) * per_group, inputs, *taps)


def _split_phases(w: Tensor, axis: int, *, stride: int, dilation: int) -> Tensor:
    """Splits an axis of taps into two: the taps of a phase, in reverse, and then the phase."""
    span = (int(w.shape[axis]) - 1) * dilation + 1
    if dilation > 1:
        gaps = f.pad(w.unsqueeze(axis + 1), axis + 1, before=0, after=dilation - 1, value=0)
        w = gaps.reshape(*replaced(w.shape, axis, w.shape[axis] * dilation)).narrow(axis, 0, span)
    padded = f.pad(w, axis, before=0, after=-span % stride, value=0)
    taps = padded.shape[axis] // stride
    return padded.reshape(*w.shape[:axis], taps, stride, *w.shape[axis + 1 :]).flip(axis)


def col2im(x: Tensor, sizes: Shape, window: Window) -> Tensor:
    """Sums blocks [N, C × taps, blocks] into the image [N, C, *sizes] that a window cut them from.

    Each pixel gathers from the blocks that cover it, one axis at a time, so nothing is scattered.
    """
    kernel, rank, counts = window.kernel, len(sizes), window.positions(sizes)
    if prod(counts) != x.shape[2]:
        raise OperandError(f"{x} does not hold the {list(counts)} blocks of its image")
    y = x.reshape(x.shape[0], x.shape[1] // prod(kernel), *kernel, *counts)
    for axis, size in enumerate(sizes):
        # The first axis of taps and the first axis of blocks are reduced to a new last axis of
        # pixels.
        taps, stride = f.iota(kernel[axis]), window.strides[axis]
        start = (f.iota(size) + window.before[axis]).unsqueeze(1) - taps * window.dilations[axis]
        covers = (start >= 0) & f.eq(start % stride, 0) & (start / stride < counts[axis])
        by_tap_and_block = y.move(2 + rank - axis, 0).move(3, 0)
        picked = f.gather(by_tap_and_block, taps, start / stride, clamped=True)
        terms = f.where(covers.reshape(*covers.shape, *[1] * (picked.rank - 2)), picked, 0)
        y = f.reduce("add", terms, [1]).entry(1, 0).move(0, -1)
    return y
