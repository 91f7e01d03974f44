"""ATen's convolution and pooling, with their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch.table import aten, backward_of, pullback, register
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Size, prod
from pyweb.ir.tensor import Tensor
from pyweb.library import windows


def _each(values: Any, count: int) -> tuple[int, ...]:
    listed = [values] if isinstance(values, int | Dim) else values
    return tuple(map(int, listed)) * (count // len(listed))


def _floats(x: Tensor) -> Tensor:
    if not x.dtype.is_float:
        raise UnsupportedError(f"it is given {x.dtype}")
    return f.widened(x)


@aten("convolution")
def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    strides, pads, dilations, is_transposed, extra, groups = settings
    strides, pads, dilations, extra = (
        _each(y, x.rank - 2) for y in (strides, pads, dilations, extra)
    )
    window = p.Window(tuple(map(int, w.shape[2:])), strides, dilations, before=pads, after=pads)
    x, w, bias = _floats(x), _floats(w), None if bias is None else _floats(bias)
    if is_transposed:
        return windows.transposed_convolution(x, w, bias, window, extra=extra, groups=int(groups))
    return windows.convolution(x, w, bias, window, groups=int(groups))


@aten("convolution_backward")
def convolution_backward(
    gradient: Tensor, x: Tensor, w: Tensor, _: Any, *settings: Any
) -> list[Tensor | None]:
    found = pullback(lambda a, b: convolution(a, b, None, *settings[:-1]), [x, w], gradient)
    by_bias = f.reduce("add", f.widened(gradient), [0, *range(2, gradient.rank)])
    found.append(by_bias.reshape(gradient.shape[1]))
    return [y if is_wanted else None for y, is_wanted in zip(found, settings[-1], strict=True)]


def _batched(x: Tensor, axes: int) -> Tensor:
    """Returns an image with a batch axis, which is optional in PyTorch."""
    return _floats(x if x.rank == axes + 2 else x.unsqueeze(0))


def _window(x: Tensor, kernel: Any, strides: Any, pads: Any, dilations: Any = 1) -> p.Window:
    axes = x.rank - 2
    return windows.window_over(
        x,
        _each(kernel, axes),
        strides=_each(strides or kernel, axes),
        dilations=_each(dilations, axes),
        pads=_each(pads, axes) * 2,
    )


def max_pool(
    axes: int,
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
) -> list[Tensor]:
    images = _batched(x, axes)
    window = _window(images, kernel, strides, pads, dilations)
    window = windows.for_pooling(images, window, ceil_mode=ceil_mode)
    y = windows.max_pool(images, window)
    indices = windows.max_indices(images, y, window, column_major=False).cast(dtypes.INT32)
    return [z.reshape(*z.shape[-x.rank :]) for z in (y, indices % prod(images.shape[2:]))]


def average_pool(
    axes: int,
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    ceil_mode: bool = False,
    counts_pads: bool = True,
    divisor: int | None = None,
) -> Tensor:
    images = _batched(x, axes)
    window = _window(images, kernel, strides, pads)
    if divisor:
        y = (
            f.pool("add", images, windows.for_pooling(images, window, ceil_mode=ceil_mode))
            / divisor
        )
    else:
        y = windows.average_pool(images, window, ceil_mode=ceil_mode, count_padding=counts_pads)
    return y.reshape(*y.shape[-x.rank :])


def adaptive_average_pool(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Averages each cell by a gather, so that an infinity does not spread to other cells."""
    x = _floats(x)
    for axis, count in enumerate(sizes, x.rank - len(sizes)):
        size, cells = x.shape[axis], f.iota(count, live=True).unsqueeze(1)
        start, end = cells * size / count, ((cells + 1) * size + count - 1) / count
        indices = start + f.iota(size // count + 2, live=True)
        taps = f.take(x.move(axis, -1), indices, x.rank - 1, clamped=True)
        means = f.reduce("add", f.where(indices < end, taps, 0), [-1]) / (end - start).cast(x.dtype)
        x = means.entry(-1, 0).move(-1, axis)
    return x


def _max_pool_backward(axes: int) -> Callable[..., Tensor]:
    """Returns max pooling's backward operator. It ignores its last argument, the indices."""
    return backward_of(lambda x, *settings: max_pool(axes, x, *settings[:-1])[0])


def _adaptive_backward(axes: int) -> Callable[..., Tensor]:
    return lambda g, x: backward_of(adaptive_average_pool)(g, x, g.shape[-axes:])


for _axes in (2, 3):
    register(
        {
            f"max_pool{_axes}d_with_indices": functools.partial(max_pool, _axes),
            f"max_pool{_axes}d_with_indices_backward": _max_pool_backward(_axes),
            f"avg_pool{_axes}d": functools.partial(average_pool, _axes),
            f"avg_pool{_axes}d_backward": backward_of(functools.partial(average_pool, _axes)),
            f"_adaptive_avg_pool{_axes}d": adaptive_average_pool,
            f"_adaptive_avg_pool{_axes}d_backward": _adaptive_backward(_axes),
        }
    )
