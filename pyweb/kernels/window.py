"""Shared code for Conv and pooling, which slide a window over `a` [batch, spatial, channels].

Their results stay channels-last, as views. So a network transposes at most once on the way in, and
once on the way out.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from pyweb.ir.dims import Size, ceil_div, same
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import Tiling, tuned_or

_WIDEST_SHARED = 32  # the widest window whose row is unrolled


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def image_of(builder: Builder, x: Tensor, *, contiguous_channels: bool) -> Operand:
    """Returns [batch, channels, spatial axes] as the operand `a`, a view of one buffer."""
    image = builder.channels_last.get(x) or builder.buffer_of(x)
    assert image.expr.layout
    channels = image.expr.layout.axes[1]
    if contiguous_channels and channels and not same(channels[-1].stride, 1):
        image = builder.channels_last[x] = builder.dense(image, channels_last(x.rank))
    return image.permute(channels_last(x.rank))


def window_variables(step: Step, window: Window) -> tuple[dict[str, Hashable], dict[str, Size]]:
    """Returns the constants and the sizes that `parts/window.wgsl` needs."""
    image = step.operands["a"]
    constants: dict[str, Hashable] = {
        "kernel": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "taps": math.prod(window.kernel),
        "padded": window.is_padded,
        "T": register(image.expr.dtype),
    }
    extents = image.shape[1:-1]
    sizes: dict[str, Size] = {}
    for axis, count in enumerate(window.positions(extents)):
        sizes[f"extent{axis}"], sizes[f"before{axis}"] = extents[axis], window.before[axis]
        sizes[f"positions{axis}"] = count
    return constants, sizes


@dataclass(frozen=True)
class PerChannelTiling(Tiling):
    pixels_per_thread: int


def per_channel_choice(
    step: Step, target: Target, window: Window, *, template: str, **constants: Hashable
) -> Choice:
    """Returns the choice for a kernel whose output [pixels, channels] does not mix channels."""
    pixels, channels = step.shape
    variables, sizes = window_variables(step, window)
    tiling, reason, tunable = tuned_or(
        step,
        target,
        PerChannelTiling("direct", pixels_per_thread=4),
        reason="any adapter",
        candidates=[PerChannelTiling("direct", count) for count in (1, 2, 4, 8)],
    )
    quads, width = ceil_div(channels, 4), sizes[f"positions{len(window.kernel) - 1}"]
    shares_columns = (
        window.strides[-1] < window.kernel[-1] <= _WIDEST_SHARED
        and window.dilations[-1] == 1
        and not (isinstance(width, int) and width < tiling.pixels_per_thread)
    )
    row = width if shares_columns else pixels  # an invocation's pixels never cross a row's end
    runs = ceil_div(row, tiling.pixels_per_thread)
    return Choice(
        variant=tiling.variant,
        reason=f"{reason}; {tiling.pixels_per_thread} pixels × 4 channels an invocation",
        template=template,
        workgroups=ceil_div((pixels // row if shares_columns else 1) * runs * quads, 64),
        constants={**variables, **tiling.tile_sizes, **constants, "shares_columns": shares_columns},
        sizes=sizes | {"M": pixels, "quads": quads, "row": row, "runs": runs},
        tunable=tunable,
        shared=target.software,
    )
