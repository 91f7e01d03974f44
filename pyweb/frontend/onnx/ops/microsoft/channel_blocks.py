"""The operators of com.microsoft.nchwc, on images in the usual layout with padded channels.

`passes/channel_blocks.py` explains the layout, and supplies the attribute `block_size`.
"""

import functools
from collections.abc import Sequence
from typing import Any

from pyweb.frontend.onnx.ops.microsoft.fused import fused_conv
from pyweb.frontend.onnx.ops.registry import like, one_of, op
from pyweb.frontend.onnx.ops.standard import windows
from pyweb.frontend.onnx.ops.standard.resize import resize
from pyweb.ir.ops import pad
from pyweb.ir.tensor import OperandError, Tensor

NCHWC = "com.microsoft.nchwc"
nchwc = functools.partial(op, domain=NCHWC)

nchwc("AveragePool")(windows.average_pool)
nchwc("GlobalAveragePool")(windows.global_average_pool)
nchwc("GlobalMaxPool")(windows.global_max_pool)
nchwc("MaxPool")(windows.max_pool)


@nchwc("ReorderInput")
def reorder_input(x: Tensor, *, block_size: int, channels_last: int = 0) -> Tensor:
    x = x.move(-1, 1) if channels_last else x
    return pad(x, 1, 0, -int(x.shape[1]) % block_size, value=0)


@nchwc("ReorderOutput")
def reorder_output(x: Tensor, *, channels: int, channels_last: int = 0) -> Tensor:
    if not 0 < channels <= x.shape[1]:
        raise OperandError(f"{x} does not hold {channels} channels")
    y = x.narrow(1, 0, channels)
    return y.move(1, -1) if channels_last else y


@nchwc("Conv")
@like(fused_conv)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    block_size: int,
    **options: Any,
) -> Tensor:
    """Convolves with weights stored as [O / block, I / block, H, W, inputs, outputs].

    The inputs of a filter that has fewer than a block are not blocked.
    """
    outputs, inputs, height, width = w.shape
    inner = block_size if inputs >= block_size else 1
    blocks = w.reshape(outputs // block_size, inputs // inner, height, width, inner, block_size)
    plain = blocks.permute(0, 5, 1, 4, 2, 3).reshape(*w.shape)
    return fused_conv(x, plain, bias, skip=skip, **options)


@nchwc("Upsample")
def upsample(
    x: Tensor,
    *,
    scales: Sequence[int],
    coordinate_transformation_mode: str = "asymmetric",
    mode: str = "nearest",
) -> Tensor:
    one_of("mode", mode, "nearest", "linear")
    return resize(
        x,
        scales=[float(scale) for scale in scales],
        coordinate_transformation_mode=coordinate_transformation_mode,
        mode=mode,
        nearest_mode="floor",
    )
