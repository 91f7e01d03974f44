"""ATen's convolution and pooling, with their gradients."""

from collections.abc import Sequence
from typing import Any

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch.table import (
    OPERATORS,
    aten,
    backward_of,
    pullback,
)
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Size
from pyweb.ir.tensor import Tensor
from pyweb.library import windows


def _each(values: Sequence[int] | int, count: int) -> tuple[int, ...]:
    listed = [values] if isinstance(values, int | Dim) else values
    return tuple(map(int, listed)) * (count // len(listed))


@aten("convolution")
def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    strides, pads, dilations, is_transposed, extra, groups = settings
    strides, pads, dilations, extra = (
        _each(y, x.rank - 2) for y in (strides, pads, dilations, extra)
    )
    window = p.Window(tuple(map(int, w.shape[2:])), strides, dilations, before=pads, after=pads)
    if is_transposed:
        return windows.transposed_convolution(x, w, bias, window, extra=extra, groups=int(groups))
    return windows.convolution(x, w, bias, window, groups=int(groups))


@aten("convolution_backward")
def convolution_backward(
    gradient: Tensor, x: Tensor, w: Tensor, _: Any, *settings: Any
) -> list[Tensor | None]:
    found = pullback(lambda a, b: convolution(a, b, None, *settings[:-1]), [x, w], gradient)
    found.append(OPERATORS["sum"](gradient, [0, *range(2, gradient.rank)]))
    return [y if is_wanted else None for y, is_wanted in zip(found, settings[-1], strict=True)]


def _window(x: Tensor, kernel: Any, strides: Any, pads: Any, dilations: Any = 1) -> p.Window:
    return windows.window_over(
        x,
        _each(kernel, 2),
        strides=_each(strides or kernel, 2),
        dilations=_each(dilations, 2),
        pads=_each(pads, 2) * 2,
    )


@aten("max_pool2d_with_indices")
def max_pool(
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
) -> list[Tensor]:
    window = _window(x, kernel, strides, pads, dilations)
    window = windows.for_pooling(x, window, ceil_mode=ceil_mode)
    y = windows.max_pool(x, window)
    places = windows.max_indices(x, y, window, column_major=False)
    return [y, (places.cast(dtypes.INT32) % (x.shape[2] * x.shape[3]))]


@aten("avg_pool2d")
def average_pool(
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    ceil_mode: bool = False,
    counts_pads: bool = True,
    divisor: None = None,
) -> Any:
    if divisor:
        raise UnsupportedError("divisor_override is not supported")
    window = _window(x, kernel, strides, pads)
    return windows.average_pool(x, window, ceil_mode=ceil_mode, count_padding=counts_pads)


@aten("_adaptive_avg_pool2d")
def adaptive_average_pool(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    for axis, count in zip((-2, -1), sizes, strict=True):
        size = x.shape[axis]
        places, cells = f.iota(size, live=True).unsqueeze(1), f.iota(count, live=True)
        start, end = cells * size / count, ((cells + 1) * size + count - 1) / count
        shares = ((places >= start) & (places < end)).cast(x.dtype) / (end - start).cast(x.dtype)
        x = f.matmul(x.move(axis, -1), shares).move(-1, axis)
    return x


OPERATORS |= {
    # Its last argument is the indices, which the gradient does not need.
    "max_pool2d_with_indices_backward": backward_of(lambda x, *rest: max_pool(x, *rest[:-1])[0]),
    "avg_pool2d_backward": backward_of(average_pool),
    "_adaptive_avg_pool2d_backward": lambda g, x: pullback(
        lambda y: adaptive_average_pool(y, g.shape[-2:]), [x], g
    )[0],
}
