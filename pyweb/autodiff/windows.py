"""Gradients of convolution and pooling."""

from collections.abc import Sequence

from pyweb.autodiff.reverse import rule
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, at_most_for_speed, prod
from pyweb.ir.tensor import Tensor
from pyweb.library.conv_transpose import col2im, conv_transpose

Gradients = Sequence[Tensor | None]


def _patches(x: Tensor, window: p.Window, positions: Shape, *, fill: float) -> Tensor:
    """Returns what a window covers of [N, C, ...] at each position: [N, *positions, *kernel, C]."""
    axes, rank = len(positions), 1 + 2 * len(positions)
    indices, inside = [f.along(f.iota(x.shape[0], live=True), 0, rank)], []
    for axis, count in enumerate(positions):
        starts = f.along(f.iota(count, live=True), 1 + axis, rank) * window.strides[axis]
        taps = f.along(f.iota(window.kernel[axis], live=True), 1 + axes + axis, rank)
        indices.append(starts + taps * window.dilations[axis] - window.before[axis])
        inside.append((indices[-1] >= 0) & (indices[-1] < x.shape[2 + axis]))
    patches = f.gather(x.move(1, -1), *indices, clamped=True)
    if window.is_padded:
        for is_inside in inside:
            patches = f.where(is_inside.unsqueeze(-1), patches, fill)
    return patches


def _by_image(x: Tensor, w: Tensor, op: p.Conv, gradient: Tensor) -> Tensor:
    window, groups = op.window, op.groups
    before, after = (
        [n - 1 - pad for n, pad in zip(window.spans, side, strict=True)]
        for side in (window.before, window.after)
    )
    if set(window.strides) != {1} or any(pad < 0 for pad in before + after):
        return conv_transpose(gradient, w, window, sizes=x.shape[2:], groups=groups)
    # With a stride of 1, it is the convolution with the mirrored filters.
    filters = w.reshape(groups, w.shape[0] // groups, *w.shape[1:]).move(1, 2)
    filters = filters.reshape(x.shape[1], w.shape[0] // groups, *window.kernel)
    for axis in range(2, w.rank):
        filters = filters.flip(axis)
    mirrored = p.Window(
        window.kernel, window.strides, window.dilations, tuple(before), tuple(after)
    )
    return f.conv(gradient, filters, mirrored, groups)


def _by_filters(x: Tensor, w: Tensor, op: p.Conv, gradient: Tensor) -> Tensor:
    """Returns the sum, over images and positions, of each patch times the gradient there."""
    groups, (batch, _, *positions) = op.groups, gradient.shape
    pixels, taps = prod(positions), prod(op.window.kernel)
    inputs, outputs = w.shape[1], w.shape[0] // groups
    patches = _patches(x, op.window, tuple(positions), fill=0)
    patches = patches.reshape(batch, pixels, taps, groups, inputs)
    gradient = gradient.move(1, -1).reshape(batch, pixels, 1, groups, outputs)
    if inputs == 1 and groups > 1:
        sums = f.reduce("add", f.reduce("add", patches * gradient, [1]), [0])
        return sums.reshape(taps, w.shape[0]).move(0, 1).reshape(*w.shape)
    # A product for each image fills the GPU better, if its result is no larger than its patches.
    if at_most_for_speed(pixels, outputs):
        batch, pixels = 1, batch * pixels
    left = patches.move(3, 2).reshape(batch, pixels, groups, taps * inputs).permute(0, 2, 3, 1)
    right = gradient.reshape(batch, pixels, groups, outputs).move(2, 1)
    sums = f.reduce("add", f.matmul(left, right), [0])
    return sums.reshape(groups, taps, inputs, outputs).permute(0, 3, 2, 1).reshape(*w.shape)


@rule(p.Conv)
def conv(y: Tensor, op: p.Conv, gradient: Tensor) -> Gradients:
    x, w = y.inputs
    return [
        None if x.is_constant else _by_image(x, w, op, gradient),
        None if w.is_constant else _by_filters(x, w, op, gradient),
    ]


@rule(p.Pool)
def pool(y: Tensor, op: p.Pool, gradient: Tensor) -> Gradients:
    """Returns a pool's gradient. A maximum's goes to its first occurrence, as in PyTorch."""
    (x,), window, (batch, channels, *positions) = y.inputs, op.window, y.shape
    axes, ones = len(positions), (1,) * len(positions)
    result, share = (
        z.move(1, -1).reshape(batch, *positions, *ones, channels) for z in (y, gradient)
    )
    share = share.expand(batch, *positions, *window.kernel, channels)
    if op.function == "max":
        taps = f.iota(prod(window.kernel), live=True).reshape(*window.kernel, 1)
        has_it = f.eq(_covered(x, window, tuple(positions)), result)
        indices = f.where(has_it, taps, int(dtypes.INT32.extremes[1]))
        share = f.where(
            f.eq(taps, f.reduce("min", indices, range(1 + axes, 1 + 2 * axes))), share, 0
        )
    if not _is_tiling(window):
        blocks = share.permute(
            0, share.rank - 1, *range(1 + axes, 1 + 2 * axes), *range(1, 1 + axes)
        )
        blocks = blocks.reshape(batch, channels * prod(window.kernel), prod(positions))
        return [col2im(blocks, x.shape[2:], window)]
    interleaved = [axis for i in range(1, 1 + axes) for axis in (i, i + axes)]
    covered = [n * k for n, k in zip(positions, window.kernel, strict=True)]
    image = share.permute(0, *interleaved, share.rank - 1).reshape(batch, *covered, channels)
    for axis, size in enumerate(covered, 1):
        image = f.pad(image, axis, 0, x.shape[axis + 1] - size, value=0)
    return [image.move(-1, 1)]


def _is_tiling(window: p.Window) -> bool:
    return window.kernel == window.strides == window.spans and not window.is_padded


def _covered(x: Tensor, window: p.Window, positions: Shape) -> Tensor:
    """Returns the patches of a maximum. Where windows tile the image, they are a view of it."""
    if not _is_tiling(window):
        return _patches(x, window, positions, fill=x.dtype.extremes[0])
    image, axes = x.move(1, -1), len(positions)
    for axis, (count, size) in enumerate(zip(positions, window.kernel, strict=True), 1):
        image = image.narrow(axis, 0, count * size)
    pairs = [size for pair in zip(positions, window.kernel, strict=True) for size in pair]
    tiles = image.reshape(x.shape[0], *pairs, x.shape[1])
    return tiles.permute(0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), tiles.rank - 1)
