"""Operators that write elements by index."""

from collections.abc import Sequence

from pyweb.frontend.ops.context import known_sizes
from pyweb.frontend.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.functions import along, full, iota, take_along, updated, where, widened
from pyweb.ir.tensor import OperandError, Tensor, replaced
from pyweb.library.ordering import coordinate, scatter


def _scattered(data: Tensor, places: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    """`places` broadcast, and are coordinates along the leading axes of the data."""
    one_of("reduction", reduction, "none", "add", "mul", "min", "max", "mean")
    target = places[0]
    for place, size in zip(places[1:], data.shape[1:], strict=False):
        target = target * size + place
    entry = data.shape[len(places) :]
    if updates.shape != target.shape + entry:
        raise OperandError(f"the updates are {updates}, not {list(target.shape + entry)}")
    dtype = (data if reduction == "none" else widened(data)).dtype
    rows = data.cast(dtype).reshape(prod(data.shape[: len(places)]), prod(entry))
    new = updates.cast(dtype).reshape(target.size, prod(entry))
    return (
        scatter(rows, target.reshape(target.size), new, reduction)
        .reshape(*data.shape)
        .cast(data.dtype)
    )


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
    places = [along(iota(size, live), i, data.rank) for i, size in enumerate(indices.shape)]
    places[axis] = coordinate(indices, data.shape[axis])
    return _scattered(data, places, updates, reduction)


@op("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    places = [coordinate(indices.entry(-1, i), data.shape[i]) for i in range(indices.shape[-1])]
    return _scattered(data, places, updates, reduction)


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
    if (axis, cache.rank, mode) == (2, 4, "linear"):
        first = starts and coordinate(starts + count - 1, size) - (count - 1)
        return updated(cache, update, first or full((), 0, dtypes.INT32), size)
    source = along(iota(size, live=True), axis, cache.rank)
    if starts is not None:
        first = (
            starts.cast(dtypes.INT32)
            if mode == "circular"
            else coordinate(starts + count - 1, size) - (count - 1)
        )
        source = (source - along(first, 0, cache.rank)) % size
    return where(source < count, take_along(update, source.expand(*cache.shape), axis, True), cache)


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
    return _scattered(empty, [coordinate(indices, empty.size)], x, "none").reshape(*shape)
