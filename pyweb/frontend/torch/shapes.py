"""ATen's operators that view, join and pad tensors."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.frontend.torch.table import aten, backward_of, converted, listed_axes, register
from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod, same
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor, replaced
from pyweb.library.indexing import extended, with_ranges
from pyweb.library.scatter import scatter

register(
    {
        "permute": lambda x, order: x.permute(*map(x.axis, order)),
        "unsqueeze": lambda x, dim: x.unsqueeze(dim),
        "flip": lambda x, axes: functools.reduce(Tensor.flip, axes, x) if x.rank else x,
        "select.int": lambda x, dim, at: x.entry(dim, at + x.shape[dim] if at < 0 else at),
        "cat": lambda parts, dim=0, *, result: _joined([x.cast(result) for x in parts], dim),
    }
)


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenates. As in PyTorch, an empty vector may be joined with tensors of any rank."""
    kept = [x for x in parts if x.rank > 1 or not x.is_empty]
    return f.concat(kept, axis) if kept else parts[0]


@aten("view _unsafe_view")
def view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    known = prod(size for size in shape if not same(size, -1))
    return x.reshape(*(x.size // known if same(size, -1) else size for size in shape))


@aten("expand")
def expand(x: Tensor, shape: Sequence[Size], *, implicit: bool = False) -> Tensor:
    return x.expand(*(1 if same(size, -1) else size for size in shape))


@aten("squeeze squeeze.dim squeeze.dims")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = [] if axes == [] else listed_axes(x, axes)
    return x.reshape(*(n for axis, n in enumerate(x.shape) if axis not in listed or n != 1))


@aten("repeat")
def repeat(x: Tensor, times: Sequence[Size]) -> Tensor:
    x = x.reshape(*[1] * (len(times) - x.rank), *x.shape)
    for axis, count in enumerate(times):
        spread = x.unsqueeze(axis)
        spread = spread.expand(*replaced(spread.shape, axis, count))
        x = spread.reshape(*replaced(x.shape, axis, count * x.shape[axis]))
    return x


@aten("split_with_sizes")
def split(x: Tensor, sizes: Sequence[Size], dim: int = 0) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(x.axis(dim), start, n) for start, n in zip(starts, sizes, strict=False)]


def _range(size: Size, start: Any, end: Any, step: int) -> tuple[Size, Size]:
    """Returns where a slice starts, and how many elements it has."""

    def within(at: "Size | None", default: Size) -> Size:
        if at is None:
            return default
        if isinstance(at, int) and abs(at) > dims.MAX_SIZE:
            return size if at > 0 else 0
        return dims.maximum(at + size, 0) if at < 0 else (size if at >= size else at)

    first = within(start, 0)
    return first, dims.maximum(dims.ceil_div(within(end, size) - first, step), 0)


@aten("slice.Tensor")
def slice_(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1) -> Tensor:
    first, count = _range(x.shape[dim], start, end, int(step))
    return x.narrow(x.axis(dim), first, count, 1 if same(count, 1) else int(step))


@aten("slice_scatter")
def slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1
) -> Tensor:
    axis, size, part = x.axis(dim), x.shape[dim], part.cast(x.dtype)
    first, count = _range(size, start, end, int(step))
    if count == 0 or x.is_empty:
        return x
    if step == 1 or count == 1:
        after = x.narrow(axis, first + count, size - first - count)
        return f.concat([x.narrow(axis, 0, first), part, after], axis)
    ranges = [(first, count, int(step)) if i == axis else (0, n, 1) for i, n in enumerate(x.shape)]
    return with_ranges(x, ranges, part)


@aten("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, at: Size) -> Tensor:
    axis, size = x.axis(dim), x.shape[dim]
    is_there = f.eq(f.along(f.iota(size, live=True), axis, x.rank), at + size if at < 0 else at)
    return f.where(is_there, part.cast(x.dtype).unsqueeze(axis), x)


def _flat_indices(shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Tensor:
    indices = f.full((), offset, dtypes.INT32)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        indices = indices + f.along(f.iota(size, live=True), axis, len(shape)) * stride
    return indices


def strided(memory: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Tensor:
    """Returns `as_strided` of a vector. A dense run of it, in any order of axes, is a view."""
    axes = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    order = sorted(axes, key=lambda axis: -dims.nominal(strides[axis]))
    inner = [prod(shape[axis] for axis in order[index + 1 :]) for index in range(len(order))]
    if any(not same(strides[axis], size) for axis, size in zip(order, inner, strict=True)):
        return f.gather(memory, _flat_indices(shape, strides, offset), clamped=True)
    dense = memory.narrow(0, offset, prod(shape)).reshape(*(shape[axis] for axis in order))
    return dense.permute(*map(order.index, axes)).reshape(*shape)


def with_strided(
    memory: Tensor, part: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> Tensor:
    """Returns a vector with a tensor written to where `strided` would read it."""
    indices, rows = _flat_indices(shape, strides, offset), memory.reshape(memory.size, 1)
    updates = part.cast(memory.dtype).reshape(indices.size, 1)
    return scatter(rows, indices.reshape(indices.size), updates).reshape(memory.size)


@aten("diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    axes, (row, column) = (x.axis(dim1), x.axis(dim2)), (max(-offset, 0), max(offset, 0))
    count = dims.maximum(dims.minimum(x.shape[dim1] - row, x.shape[dim2] - column), 0)
    steps, others = f.iota(count, live=True), (y for y in range(x.rank) if y not in axes)
    return f.gather(x.permute(*axes, *others), steps + row, steps + column, clamped=True).move(
        0, -1
    )


def _cropped(x: Tensor, pads: Sequence[Size]) -> tuple[Tensor, list[tuple[int, Size, Size]]]:
    """Applies the negative pads. Returns the result, and each axis's remaining pads, last first."""
    rest = []
    for axis, before, after in zip(range(x.rank)[::-1], pads[::2], pads[1::2], strict=False):
        start, cut = dims.maximum(-before, 0), dims.maximum(-after, 0)
        x = x.narrow(axis, start, x.shape[axis] - start - cut)
        rest.append((axis, before + start, after + cut))
    return x, rest


@aten("constant_pad_nd")
def constant_pad(x: Tensor, pads: Sequence[Size], value: float = 0, *, result: DType) -> Tensor:
    x, sides = _cropped(x, pads)
    for axis, before, after in sides:
        x = f.pad(x, axis, before, after, converted(value, result))
    return x


def _padding(mode: str) -> Callable[..., Tensor]:
    def padded(x: Tensor, pads: Sequence[Size]) -> Tensor:
        for axis, before, after in zip(range(x.rank)[::-1], pads[::2], pads[1::2], strict=False):
            x = extended(x, axis, before=before, after=after, mode=mode)
        return x

    return padded


for _rank, (_name, _mode) in itertools.product(
    "123", [("reflection", "reflect"), ("replication", "edge")]
):
    register({f"{_name}_pad{_rank}d": _padding(_mode)})
    register({f"{_name}_pad{_rank}d_backward": backward_of(_padding(_mode))})
