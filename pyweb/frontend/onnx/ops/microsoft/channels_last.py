"""Operators on images whose channels are the last axis.

Each moves that axis to where the standard operator has it, and back. The moves are views.
"""

import functools
from collections.abc import Callable
from typing import Any

from pyweb.frontend.onnx.ops.microsoft.fused import fused_conv, microsoft
from pyweb.frontend.onnx.ops.registry import Builder, like, op
from pyweb.frontend.onnx.ops.standard import (
    image_sampling,
    normalization,
    quantization,
    shapes,
    transposed,
    windows,
)
from pyweb.ir.tensor import Tensor

# onnxruntime's WebGPU provider rewrites a model into this domain, and saves it so.
internal_nhwc = functools.partial(op, domain="com.ms.internal.nhwc")


def in_layout(function: Callable[[Tensor], Tensor], x: Tensor, *, channels_last: int) -> Tensor:
    """Applies a function of a channels-first image to `x`, and keeps the layout of `x`."""
    return function(x.move(-1, 1)).move(1, -1) if channels_last else function(x)


def _with_channels_last(function: Builder) -> Builder:
    """Returns an operator whose first input and only output have their channels last."""

    @functools.wraps(function)
    def moved(x: Tensor, *others: Any, **attributes: Any) -> Tensor:
        result = function(x.move(-1, 1), *others, **attributes)
        y = result[0] if isinstance(result, list) else result
        assert isinstance(y, Tensor)
        return y.move(1, -1)

    return moved


microsoft("NhwcMaxPool")(_with_channels_last(windows.max_pool))

for _name, _function in dict[str, Builder](
    AveragePool=windows.average_pool,
    BatchNormalization=normalization.batch_normalization,
    ConvTranspose=transposed.conv_transpose_,
    DepthToSpace=shapes.depth_to_space,
    GlobalAveragePool=windows.global_average_pool,
    GlobalMaxPool=windows.global_max_pool,
    GridSample=image_sampling.grid_sample,
    InstanceNormalization=normalization.instance_normalization,
    LRN=normalization.lrn,
    MaxPool=windows.max_pool,
    SpaceToDepth=shapes.space_to_depth,
).items():
    internal_nhwc(_name)(_with_channels_last(_function))


@microsoft("NhwcConv")
@like(windows.conv)
def nhwc_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **window: Any) -> Tensor:
    """Convolves with weights whose input channels are last too."""
    return windows.conv(x.move(-1, 1), w.move(-1, 1), bias, **window).move(1, -1)


@microsoft("NhwcFusedConv")
@internal_nhwc("Conv")
@like(fused_conv)
def nhwc_fused_conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, skip: Tensor | None = None, **options: Any
) -> Tensor:
    """Convolves with weights in the standard layout."""
    skip = None if skip is None else skip.move(-1, 1)
    return fused_conv(x.move(-1, 1), w, bias, skip=skip, **options).move(1, -1)


@microsoft("QLinearConv")
@like(windows.conv)
def qlinear_conv(x: Tensor, *others: Tensor, channels_last: int = 0, **window: Any) -> Tensor:
    def convolve(image: Tensor) -> Tensor:
        return quantization.qlinear_conv(image, *others, **window)

    return in_layout(convolve, x, channels_last=channels_last)
