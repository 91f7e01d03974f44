"""Operators that write elements by index."""

from collections.abc import Sequence

from pyweb.frontend.onnx.ops.context import known_sizes
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.affine import affine_form
from pyweb.ir.dims import Size, prod, same
from pyweb.ir.ops import along, full, iota, take_along, updated, where, widened
from pyweb.ir.tensor import OperandError, Tensor, replaced
from pyweb.library.indexing import with_ranges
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
    columns = [
        indices if i == axis else x.expand(*indices.shape) for i, x in enumerate(coordinates)
    ]
    if reduction == "none" and (result := _as_slice_update(data, columns, updates)) is not None:
        return result
    coordinates[axis] = checked_index(indices, data.shape[axis])
    return _scatter_at(data, coordinates, updates, reduction=reduction)


@op("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    columns = [indices.entry(-1, i) for i in range(indices.shape[-1])]
    if reduction == "none" and (result := _as_slice_update(data, columns, updates)) is not None:
        return result
    coordinates = [checked_index(x, data.shape[i]) for i, x in enumerate(columns)]
    return _scatter_at(data, coordinates, updates, reduction=reduction)


def _as_slice_update(data: Tensor, columns: Sequence[Tensor], updates: Tensor) -> Tensor | None:
    """Returns a scatter without a sort, if its coordinates are evidently the grid of a slice.

    That is how both of PyTorch's exporters write `x[..., 0] = y`.
    """
    if not columns or updates.is_empty:
        return None
    grid, entry = columns[0].shape, data.shape[len(columns) :]
    ranges: list[tuple[Size, Size, int]] = []
    axes: list[int] = []  # of the grid, in the order of the coordinates that run along them
    for form in map(affine_form, columns):
        if not form or len(form.moving_axes) > 1:
            return None
        count, step = next(((grid[i], form.steps[i]) for i in form.moving_axes), (1, 1))
        if not isinstance(step, int):
            return None
        ranges.append((form.offset, count, step))
        axes += form.moving_axes
    if axes != [i for i, n in enumerate(grid) if not same(n, 1)] or updates.shape != grid + entry:
        return None
    for axis, ((start, count, step), size) in enumerate(zip(ranges, data.shape, strict=False)):
        start = start + size if start < 0 and same(count, 1) else start
        if not (0 <= start < size and 0 <= start + (count - 1) * step < size):
            return None
        ranges[axis] = start, count, step
    ranges += [(0, size, 1) for size in entry]
    return with_ranges(data, ranges, updates.reshape(*(count for _, count, _ in ranges)))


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
