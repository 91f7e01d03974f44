"""Operators that write elements by index."""

from collections.abc import Sequence

from pyweb.frontend.onnx.ops.context import known_sizes
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import along, full, iota, take_along, updated, where, widened
from pyweb.ir.tensor import OperandError, Tensor, replaced
from pyweb.library.scatter import checked_index, scatter


def _scatter_at(
    data: Tensor, coordinates: Sequence[Tensor], updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    """Scatters to coordinates along the leading axes of `data`, which broadcast together."""
    one_of("reduction", reduction, "none", "add", "mul", "min", "max", "mean")
    target = coordinates[0]
    for coordinate, size in zip(coordinates[1:], data.shape[1:], strict=False):
        target = target * size + coordinate
    entry = data.shape[len(coordinates) :]
    if updates.shape != target.shape + entry:
        raise OperandError(f"the updates are {updates}, not {list(target.shape + entry)}")
    dtype = (data if reduction == "none" else widened(data)).dtype
    rows = data.cast(dtype).reshape(prod(data.shape[: len(coordinates)]), prod(entry))
    new = updates.cast(dtype).reshape(target.size, prod(entry))
    result = scatter(rows, target.reshape(target.size), new, reduction=reduction)
    return result.reshape(*data.shape).cast(data.dtype)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = data.axis(axis)
    limits = replaced(data.shape, axis, indices.shape[axis])
    if indices.rank != data.rank or any(a > b for a, b in zip(indices.shape, limits, strict=True)):
        raise OperandError(f"the indices {indices} do not suit {data}")
    live = not indices.is_constant
    coordinates = [
        along(iota(size, live=live), i, data.rank) for i, size in enumerate(indices.shape)
    ]
    coordinates[axis] = checked_index(indices, data.shape[axis])
    return _scatter_at(data, coordinates, updates, reduction=reduction)


@op("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    coordinates = [
        checked_index(indices.entry(-1, i), data.shape[i]) for i in range(indices.shape[-1])
    ]
    return _scatter_at(data, coordinates, updates, reduction=reduction)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    axis = cache.axis(axis)
    size, count = cache.shape[axis], update.shape[axis]
    if replaced(update.shape, axis, size) != cache.shape or count > size:
        raise OperandError(f"the update {update} does not suit the cache {cache}")
    if update.is_empty:
        return cache
    if starts is None:
        first = full((), 0, dtypes.INT32)
    elif mode == "circular":
        first = starts.cast(dtypes.INT32)
    else:  # the run fails if the last row would lie outside the cache
        first = checked_index(starts + count - 1, size) - (count - 1)
    if (axis, cache.rank, mode) == (2, 4, "linear"):  # a key-value cache has its own primitive
        return updated(cache, update, first, length=size)
    source = along(iota(size, live=True), axis, cache.rank)
    if starts is not None:
        source = (source - along(first, 0, cache.rank)) % size
    written = take_along(update, source.expand(*cache.shape), axis, clamped=True)
    return where(source < count, written, cache)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    rank = len(kernel_shape)
    pads = pads or [0] * 2 * rank
    axes = zip(
        x.shape[2:], kernel_shape, strides or [1] * rank, pads[:rank], pads[rank:], strict=True
    )
    shape = [*x.shape[:2], *((n - 1) * stride + k - a - b for n, k, stride, a, b in axes)]
    shape = shape if output_shape is None else known_sizes(output_shape)
    empty = full((prod(shape),), 0, x.dtype)
    return _scatter_at(empty, [checked_index(indices, empty.size)], x).reshape(*shape)
