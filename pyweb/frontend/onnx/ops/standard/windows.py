"""Convolution and pooling."""

from collections.abc import Sequence

from pyweb.frontend.onnx.ops.context import leave_out
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.ir import ops
from pyweb.ir.dims import Dim
from pyweb.ir.ops import mean, pool, reduce
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library import windows

Ints = Sequence[int]


def window_of(
    x: Tensor, kernel: Ints, *, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> Window:
    """Returns the window over `x` that ONNX's attributes describe, with defaults filled in."""
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = pads if auto_pad in ("NOTSET", "") else ()
    window = windows.window_over(x, kernel, strides=strides, dilations=dilations, pads=pads)
    if auto_pad.startswith("SAME"):
        return windows.padded_to_same(x, window, more_before=auto_pad == "SAME_LOWER")
    return window


def kernel_of(w: Tensor, kernel_shape: Ints) -> list[int]:
    """Returns the window's size from the weights, which the attribute may only repeat."""
    kernel = [int(size) for size in w.shape[2:]]
    if kernel_shape and list(kernel_shape) != kernel:
        raise OperandError(f"kernel_shape is {kernel_shape}, but the weights are {w}")
    return kernel


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    kernel = kernel_of(w, kernel_shape)
    window = window_of(
        x, kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    return windows.convolution(x, w, bias, window, groups=group)


def _leave_out_tiny_images(x: Tensor, window: Window, *, ceil_mode: int) -> None:
    """Keeps out of an export the sizes that are smaller than a pool's window, as PyTorch would.

    Each layer and axis at which that can happen would multiply the plans.
    """
    counts = () if ceil_mode or x.is_empty else window.positions(x.shape[2:])
    leave_out(lambda: any(isinstance(n, Dim) and n < 1 for n in counts), "below the window of")


@op("MaxPool", outputs=2)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Tensor]:
    window = window_of(
        x, kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    _leave_out_tiny_images(x, window, ceil_mode=ceil_mode)
    window = windows.for_pooling(x, window, ceil_mode=bool(ceil_mode))
    y = windows.max_pool(x, window)
    if outputs == 1:
        return [y]
    return [y, windows.max_indices(x, y, window, column_major=bool(storage_order))]


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(
        x, kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    _leave_out_tiny_images(x, window, ceil_mode=ceil_mode)
    return windows.average_pool(
        x, window, ceil_mode=bool(ceil_mode), count_padding=bool(count_include_pad)
    )


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce("max", x, range(2, x.rank))


@op("LpPool")
@wide
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(
        x, kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    _leave_out_tiny_images(x, window, ceil_mode=ceil_mode)
    total = pool(
        "add", apply("pow", abs(x), p), windows.for_pooling(x, window, ceil_mode=bool(ceil_mode))
    )
    return apply("pow", total, 1 / p)


@op("GlobalLpPool")
@wide
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return apply("pow", reduce("add", apply("pow", abs(x), p), range(2, x.rank)), 1 / p)


@op("CausalConvWithState", outputs=2)
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Tensor]:
    one_of("activation", activation, "none", "silu", "swish")
    kept = (w.shape[2] - 1) * dilation
    if past is None:
        whole = ops.pad(x, 2, before=kept, after=0, value=0)
    else:
        whole = ops.concat([past, x], 2)
    y = x if x.is_empty else conv(whole, w, bias, dilations=[dilation], group=int(x.shape[1]))
    return [
        y if activation == "none" else y * apply("sigmoid", y),
        whole.narrow(2, x.shape[2], kept),
    ]
