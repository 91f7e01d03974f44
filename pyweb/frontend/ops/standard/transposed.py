"""The adjoints of windows: ConvTranspose and Col2Im."""

from collections.abc import Sequence

from pyweb.frontend.ops.context import known_ints, known_sizes
from pyweb.frontend.ops.registry import one_of, op, wide
from pyweb.frontend.ops.standard.windows import Ints, window_of
from pyweb.ir import functions as f
from pyweb.ir.dims import Size, maximum, prod
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, replaced


def _phases(w: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """An axis of taps as two: the taps of each phase, last first, and the phase."""
    span = (int(w.shape[axis]) - 1) * dilation + 1
    if dilation > 1:
        gaps = f.pad(w.unsqueeze(axis + 1), axis + 1, 0, dilation - 1, 0)
        w = gaps.reshape(*replaced(w.shape, axis, w.shape[axis] * dilation)).narrow(axis, 0, span)
    whole = f.pad(w, axis, 0, -span % stride, 0)
    return whole.reshape(*w.shape[:axis], -(-span // stride), stride, *w.shape[axis + 1 :]).flip(
        axis
    )


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """Outputs that are a stride apart share their taps. So it is one ordinary convolution, with a
    channel for each phase of the stride, whose channels are then interleaved. No zero is inserted.
    """
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    window = window_of(x, list(map(int, w.shape[2:])), strides, dilations, pads, "NOTSET")
    rank, (inputs, each) = len(window.kernel), w.shape[:2]
    for axis in reversed(range(rank)):
        w = _phases(w, 2 + axis, window.strides[axis], window.dilations[axis])
    taps = tuple(map(int, w.shape[2::2]))
    w = w.reshape(group, inputs // group, *w.shape[1:]).permute(
        0, *range(4, w.rank + 1, 2), 2, 1, *range(3, w.rank + 1, 2)
    )
    reach = tuple(n - 1 for n in taps)
    filters = w.reshape(group * prod(window.strides) * each, inputs // group, *taps)
    y = f.conv(x, filters, Window(taps, (1,) * rank, (1,) * rank, reach, reach), group)
    counts = y.shape[2:]
    interleaved = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = y.reshape(x.shape[0], group, *window.strides, each, *counts).permute(
        0, 1, 2 + rank, *interleaved
    )
    y = y.reshape(
        x.shape[0], group * each, *(n * s for n, s in zip(counts, window.strides, strict=True))
    )
    for axis, (size, stride, span) in enumerate(
        zip(x.shape[2:], window.strides, window.spans, strict=True)
    ):
        full = (size - 1) * stride + span + (output_padding[axis] if output_padding else 0)
        start: Size = window.before[axis]
        wanted = full - start - window.after[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else size * stride
            excess = maximum(full - wanted, 0)
            start = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        missing = start + wanted - y.shape[2 + axis]
        y = f.pad(y, 2 + axis, 0, missing if missing > 0 else 0, 0).narrow(2 + axis, start, wanted)
    return y if bias is None else y + f.along(bias, 1, y.rank)


@op("Col2Im")
@wide
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sizes: Sequence[Size] = known_sizes(image_shape)
    kernel, rank = known_ints(block_shape), len(sizes)
    window = window_of(
        f.full((1, 1, *sizes), 0, x.dtype), kernel, strides, dilations, pads, "NOTSET"
    )
    counts = window.positions(tuple(sizes))
    if prod(counts) != x.shape[2]:
        raise OperandError(f"{x} does not hold the {list(counts)} blocks of its image")
    y = x.reshape(x.shape[0], x.shape[1] // prod(kernel), *kernel, *counts)
    for axis, size in enumerate(sizes):
        # The first axis of taps and the first of blocks fold into a new last axis, of pixels.
        taps, stride = f.iota(kernel[axis]), window.strides[axis]
        place = (f.iota(size) + window.before[axis]).unsqueeze(1) - taps * window.dilations[axis]
        covers = (place >= 0) & f.eq(place % stride, 0) & (place / stride < counts[axis])
        picked = f.gather(y.move(2 + rank - axis, 0).move(3, 0), taps, place / stride, clamped=True)
        terms = f.where(covers.reshape(*covers.shape, *[1] * (picked.rank - 2)), picked, 0)
        y = f.reduce("add", terms, [1]).entry(1, 0).move(0, -1)
    return y
