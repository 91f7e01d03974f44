"""The layers of models, as functions on arrays. Images are [batch, channels, ...], as in PyTorch.

They are what ONNX's and PyTorch's operators run on, so they get the same kernels and gradients.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library import activations, norms, windows
from pyweb.library import attention as heads
from pyweb.library.scatter import checked_index
from pyweb.numpy._array import ArrayLike
from pyweb.numpy._operation import Axes, axes_of, operation, shape_of, size_of
from pyweb.numpy._tracing import floats, number_kind, tensor_of

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "gelu",
    "group_norm",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "stop_gradient",
    "update_cache",
]

PerAxis = int | Sequence[int]  # one number serves all spatial axes
Padding = PerAxis | Sequence[tuple[int, int]] | str


def _floats(*operands: ArrayLike) -> list[Any]:
    """Returns operands in one float type. One that is None stays so."""
    given = iter(floats(*(x for x in operands if x is not None)))
    return [None if x is None else next(given) for x in operands]


def _fixed(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Fixes the sizes that belong to a layer, such as its channels. Kernels are built for them."""
    chosen = set(map(x.axis, axes))
    return x.reshape(*(int(n) if axis in chosen else n for axis, n in enumerate(x.shape)))


@operation
def relu(x: ArrayLike, /) -> Tensor:
    return apply("max", tensor_of(x), 0)


@operation
def sigmoid(x: ArrayLike, /) -> Tensor:
    return apply("sigmoid", *floats(x))


@operation
def silu(x: ArrayLike, /) -> Tensor:
    (tensor,) = floats(x)
    return tensor * apply("sigmoid", tensor)


@operation
def gelu(x: ArrayLike, /, *, approximate: str = "none") -> Tensor:
    """Returns the exact GELU, or with "tanh" its approximation."""
    return activations.gelu(floats(x)[0], approximate=approximate)


@operation
def softplus(x: ArrayLike, /) -> Tensor:
    return activations.softplus(*floats(x))


@operation
def softmax(x: ArrayLike, /, axis: Axes = -1) -> Tensor:
    (tensor,) = floats(x)
    return f.softmax(tensor, axes_of(tensor, axis))


@operation
def log_softmax(x: ArrayLike, /, axis: Axes = -1) -> Tensor:
    (tensor,) = floats(x)
    return f.softmax(tensor, axes_of(tensor, axis), log=True)


@operation
def stop_gradient(x: ArrayLike, /) -> Tensor:
    """Returns the same values, which `grad` treats as a constant."""
    tensor = tensor_of(x)
    if not tensor.dtype.is_float:
        return tensor
    wide = f.widened(tensor)  # no gradient flows through an integer
    bits = wide.bitcast(dtypes.BY_NAME[f"int{wide.dtype.bits}"])
    return bits.bitcast(wide.dtype).cast(tensor.dtype)


@operation
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Tensor:
    """Returns `x @ weight.T + bias`, for a weight [outputs, inputs]."""
    rows, matrix, shift = _floats(x, weight, bias)
    if matrix.rank != 2:
        raise OperandError(f"the weight {matrix} is no matrix")
    product = f.matmul(rows, matrix.permute(1, 0))
    return product if shift is None else product + shift


def _per_axis(given: PerAxis, count: int) -> tuple[int, ...]:
    sizes = tuple(map(int, shape_of(given)))
    return sizes * count if len(sizes) == 1 else sizes


def _window(
    x: Tensor, kernel: Sequence[int], stride: PerAxis, padding: Padding, dilation: PerAxis
) -> Window:
    count = x.rank - 2
    pads: tuple[int, ...] = ()
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise OperandError(f'padding is {padding!r}, not "same", "valid" or numbers')
    else:
        each: Sequence[Any] = padding if isinstance(padding, Sequence) else [padding]
        pairs = [_per_axis(pair, 2) for pair in each]
        pairs = pairs * count if len(pairs) == 1 else pairs
        pads = tuple(pad for side in zip(*pairs, strict=True) for pad in side)
    strides, dilations = _per_axis(stride, count), _per_axis(dilation, count)
    window = windows.window_over(x, kernel, strides=strides, dilations=dilations, pads=pads)
    return windows.padded_to_same(x, window) if padding == "same" else window


def _filters(x: ArrayLike, weight: ArrayLike, bias: ArrayLike) -> tuple[Tensor, Tensor, Any]:
    image, filters, shift = _floats(x, weight, bias)
    if image.rank != filters.rank or image.rank < 3:
        raise OperandError(f"{image} and the weight {filters} must have one rank, of 3 or more")
    return _fixed(image, [1]), _fixed(filters, range(filters.rank)), shift


@operation
def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates [batch, channels, ...] with a weight [outputs, channels / groups, ...].

    `padding` is a number, a number or a pair (before, after) for each axis, "same" or "valid".
    """
    image, filters, shift = _filters(x, weight, bias)
    window = _window(image, tuple(map(int, filters.shape[2:])), stride, padding, dilation)
    return windows.convolution(image, filters, shift, window, groups=groups)


@operation
def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis | Sequence[tuple[int, int]] = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Returns the transposed convolution with a weight [channels, outputs / groups, ...]."""
    image, filters, shift = _filters(x, weight, bias)
    if isinstance(padding, str):
        raise OperandError("padding must be numbers")
    window = _window(image, tuple(map(int, filters.shape[2:])), stride, padding, dilation)
    extra = _per_axis(output_padding, image.rank - 2)
    return windows.transposed_convolution(image, filters, shift, window, extra=extra, groups=groups)


def _pooling(
    x: ArrayLike, size: PerAxis, stride: PerAxis | None, padding: Padding, dilation: PerAxis
) -> tuple[Tensor, Window]:
    image = _fixed(floats(x)[0], [1])
    kernel = _per_axis(size, image.rank - 2)
    return image, _window(image, kernel, kernel if stride is None else stride, padding, dilation)


def _check_fit(image: Tensor, window: Window, *, ceil_mode: bool) -> None:
    axes = zip(window.positions(image.shape[2:]), window.strides, strict=True)
    if any(count < (0 if ceil_mode and stride > 1 else 1) for count, stride in axes):
        raise OperandError(f"{image} is smaller than a window of {list(window.spans)}")


@operation
def max_pool(
    x: ArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Returns the maximum of each window. Without a `stride`, the windows lie side by side."""
    image, window = _pooling(x, size, stride, padding, dilation)
    _check_fit(image, window, ceil_mode=ceil_mode)
    return windows.max_pool(image, windows.for_pooling(image, window, ceil_mode=ceil_mode))


@operation
def avg_pool(
    x: ArrayLike,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Returns the mean of each window. Without a `stride`, the windows lie side by side."""
    image, window = _pooling(x, size, stride, padding, 1)
    _check_fit(image, window, ceil_mode=ceil_mode)
    return windows.average_pool(image, window, ceil_mode=ceil_mode, count_padding=count_include_pad)


@operation
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    tensor, scale, shift = _floats(x, weight, bias)
    return norms.layer_norm(tensor, scale, shift, axes=axes_of(tensor, axis), epsilon=epsilon)


@operation
def rms_norm(
    x: ArrayLike, weight: ArrayLike = None, *, axis: Axes = -1, epsilon: float = 1e-5
) -> Tensor:
    tensor, scale = _floats(x, weight)
    return norms.rms_norm(tensor, scale, axes=axes_of(tensor, axis), epsilon=epsilon)


def _by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns a norm's scale and bias, with ones and zeros in place of None."""
    channels = (x.shape[x.axis(1)],)
    return (
        f.full(channels, 1, x.dtype) if weight is None else weight,
        f.full(channels, 0, x.dtype) if bias is None else bias,
    )


@operation
def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalizes each sample's groups of channels. With a group for each, it is instance norm."""
    tensor, scale, shift = _floats(x, weight, bias)
    tensor = _fixed(tensor, [1])
    if groups < 1 or tensor.shape[1] % int(groups):
        raise OperandError(f"the channels of {tensor} do not make {groups} groups")
    affine = _by_channel(tensor, scale, shift)
    return norms.group_norm(tensor, *affine, groups=int(groups), epsilon=epsilon)


@operation
def batch_norm(
    x: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalizes each channel by given statistics. To train, pass those of the batch."""
    tensor, average, spread, scale, shift = _floats(x, mean, variance, weight, bias)
    parameters = (*_by_channel(tensor, scale, shift), average, spread)
    return norms.batch_norm(tensor, parameters, epsilon=epsilon, momentum=0, training=False)[0]


def _heads(x: Tensor) -> Tensor:
    if x.rank != 4:
        raise OperandError(f"{x} is not [batch, heads, length, width]")
    return _fixed(x, [1, 3])


@operation
def rotary_embedding(
    x: ArrayLike, cos: ArrayLike, sin: ArrayLike, *, interleaved: bool = False
) -> Tensor:
    """Rotates pairs of channels of [batch, heads, length, width].

    `cos` and `sin` are [length, pairs] or [batch, length, pairs]. Channels beyond the pairs stay as
    they are. A pair is two neighbours if `interleaved`, and otherwise lies `pairs` channels apart.
    """
    tensor = _heads(floats(x)[0])
    tables = [_fixed(tensor_of(table, tensor.dtype), [-1]) for table in (cos, sin)]
    width = 2 * int(tables[0].shape[-1])
    if not 0 < width <= tensor.shape[3] or any(table.rank not in (2, 3) for table in tables):
        raise OperandError(f"the tables {tables[0]} do not suit {tensor}")
    cosines, sines = (table.unsqueeze(-3) for table in tables)
    return heads.rotate(tensor, cosines, sines, width=width, interleaved=interleaved)


def _positions(given: ArrayLike) -> Tensor:
    """Returns one position, or one for each sequence of a batch, as int32 [1 or batch]."""
    tensor = tensor_of(given, dtypes.INT32) if number_kind(given) is int else tensor_of(given)
    if not tensor.dtype.is_integer or tensor.rank > 1:
        raise OperandError(f"the positions are {tensor}, not an integer or a vector of them")
    return tensor.cast(dtypes.INT32).reshape(tensor.size)


@operation
def update_cache(cache: ArrayLike, rows: ArrayLike, start: ArrayLike) -> Tensor:
    """Returns a cache [batch, heads, capacity, width] with new keys or values written into it.

    `start` is the position of the first new row: one integer, or one for each sequence. Rows that
    do not fit are an error.
    """
    past = tensor_of(cache)
    new, first = tensor_of(rows, past.dtype), _positions(start)
    if past.rank != 4 or new.rank != 4 or first.size not in (1, past.shape[0]):
        raise OperandError(f"the rows {new} from {first} on do not suit the cache {past}")
    capacity, count = past.shape[2], new.shape[2]
    if number_kind(start) is int:
        if not 0 <= size_of(start) <= capacity - count:
            raise OperandError(f"{count} rows from {start} on do not fit the cache {past}")
    elif not new.is_empty:
        last = f.where(first < 0, capacity, first + (count - 1))
        first = checked_index(last, capacity) - (count - 1)
    return f.updated(past, new, first, length=capacity)


@operation
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike = None,
    offset: ArrayLike = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: ArrayLike = None,
) -> Tensor:
    """Returns softmax(q kᵀ × scale) v over [batch, heads, length, width]. Keys may share heads.

    `mask` is true where a query may see a key, or is floats that are added to the scores. With
    `causal`, a query sees no later key, and with `window` only the last `window` keys, its own
    included. `offset` is the position of the first query among the keys: one integer, or one for
    each sequence. Without it, the queries are the last positions. `softcap` bounds the scores by
    tanh. `sinks` has, for each head, the score of one more key whose value is zero. A query that
    sees no key gives zeros.
    """
    queries, keys, values = map(_heads, floats(q, k, v))
    if window is not None and (window < 1 or not causal):
        raise OperandError("a window must be positive, and needs causal=True")
    bias = f.widened(f.full((), 0, queries.dtype))
    if mask is not None:
        given = tensor_of(mask)
        if given.dtype.is_integer:
            raise OperandError(f"the mask is {given}. Pass bools, or floats to add")
        is_flags = given.dtype is dtypes.BOOL
        bias = f.where(given, bias, -math.inf) if is_flags else given.cast(bias.dtype)
    if causal:
        first = _positions(keys.shape[2] - queries.shape[2] if offset is None else offset)
        ahead = heads.relative_positions(queries, keys, f.along(first, 0, 4))
        bias = heads.banded(bias, ahead, before=(window or 0) - 1, after=0)
    if scale == 0:  # the library would read 0 as "use the default"
        queries = queries * 0
    return heads.attend(
        queries,
        keys,
        values,
        bias=bias,
        scale=scale,
        cap=softcap or 0.0,
        sinks=None if sinks is None else tensor_of(sinks),
    )
