"""The adjoints of windows: ConvTranspose and Col2Im."""

import dataclasses

from pyweb.frontend.onnx.ops.context import known_ints, known_sizes
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.frontend.onnx.ops.standard.windows import Ints, kernel_of, window_of
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, maximum
from pyweb.ir.tensor import Tensor
from pyweb.library.conv_transpose import col2im, conv_transpose


@op("ConvTranspose")
def conv_transpose_(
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
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    kernel = kernel_of(w, kernel_shape)
    pads = () if auto_pad == "VALID" else pads
    window = window_of(x, kernel, strides=strides, dilations=dilations, pads=pads)
    starts: list[Size] = []
    sizes: list[Size] = []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], window.strides, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        full = (size - 1) * stride + window.spans[axis] + extra
        if output_shape or auto_pad.startswith("SAME"):  # the size is given, and the pads follow
            wanted = output_shape[axis - len(kernel)] if output_shape else size * stride
            excess = maximum(full - wanted, 0)
            starts.append(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
            sizes.append(wanted)
        else:
            starts.append(window.before[axis])
            sizes.append(full - window.before[axis] - window.after[axis])
    window = dataclasses.replace(window, before=tuple(starts))
    y = conv_transpose(x, w, window, sizes=sizes, groups=group)
    return y if bias is None else y + f.along(bias, 1, y.rank)


@op("Col2Im")
@wide
def col2im_(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sizes, kernel = tuple(known_sizes(image_shape)), known_ints(block_shape)
    image = f.full((1, 1, *sizes), 0, x.dtype)
    window = window_of(image, kernel, strides=strides, dilations=dilations, pads=pads)
    return col2im(x, sizes, window)
