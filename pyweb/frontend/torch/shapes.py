"""ATen's operators that view, join and pad tensors."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.frontend.torch.table import (
    OPERATORS,
    aten,
    backward_of,
    floats,
    listed_axes,
    op,
    promoted,
    pullback,
)
from pyweb.ir import dims
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
from pyweb.ir.tensor import Tensor

OPERATORS |= {
    "sym_size": lambda x, axis: x.shape[axis],
    "sym_numel": lambda x: x.size,
    "permute": lambda x, order: x.permute(*map(x.axis, order)),
    "unsqueeze": lambda x, axis: x.unsqueeze(axis),
    "flip": lambda x, axes: functools.reduce(Tensor.flip, axes, x),
    "select": lambda x, axis, at: x.entry(axis, at + x.shape[axis] if at < 0 else at),
    "cat": lambda parts, axis=0: f.concat(promoted(*parts), axis),
    "split_with_sizes": lambda x, sizes, axis=0: (
        op.Split(x, sizes, axis=axis, outputs=len(sizes)) if len(sizes) > 1 else [x]
    ),
    "repeat": lambda x, times: op.Tile(x.reshape(*[1] * (len(times) - x.rank), *x.shape), times),
}


@aten("view", "_unsafe_view", "reshape")
def view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    known = prod(size for size in shape if not dims.same(size, -1))
    return x.reshape(*(x.size // known if dims.same(size, -1) else size for size in shape))


@aten("expand")
def expand(x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    return x.expand(*(1 if dims.same(size, -1) else size for size in shape))


@aten("squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = listed_axes(x, axes)
    return x.reshape(*(n for axis, n in enumerate(x.shape) if axis not in listed or n != 1))


@aten("slice")
def slice_(x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    size = x.shape[axis]

    def within(at: "Size | None", default: Size) -> Size:
        if at is None or (isinstance(at, int) and at > dims.MAX_SIZE):
            return default
        return dims.maximum(at + size, 0) if at < 0 else (size if at >= size else at)

    first, last = within(start, 0), within(end, size)
    return x.narrow(x.axis(axis), first, dims.maximum(dims.ceil_div(last - first, step), 0), step)


@aten("slice_scatter")
def slice_scatter(x: Tensor, part: Tensor, *where: Any) -> Tensor:
    (spread,) = pullback(lambda y: slice_(y, *where), [floats(x)], floats(part))
    (marks,) = pullback(
        lambda y: slice_(y, *where), [floats(x)], f.full(part.shape, 1, floats(x).dtype)
    )
    return f.where(marks > 0, spread.cast(x.dtype), x)


@aten("select_scatter")
def select_scatter(x: Tensor, part: Tensor, axis: int, at: int) -> Tensor:
    axis = x.axis(axis)
    is_there = f.eq(f.along(f.iota(x.shape[axis], live=True), axis, x.rank), at % x.shape[axis])
    return f.where(is_there, part.unsqueeze(axis), x)


@aten("constant_pad_nd")
def constant_pad(x: Tensor, pads: Sequence[Size], value: float = 0) -> Any:
    return op.Pad(x, _before_and_after(x, pads), value)


def _padding(mode: str) -> Callable[..., Any]:
    return lambda x, pads: op.Pad(x, _before_and_after(x, pads), mode=mode)


def _before_and_after(x: Tensor, pads: Sequence[Size]) -> list[Size]:
    """Returns pads in ONNX's order. PyTorch has a pair for each axis, from the last one."""
    pads = [*pads, *[0] * (2 * x.rank - len(pads))]
    return [*pads[-2::-2], *pads[::-2]]


for _rank, (_name, _mode) in itertools.product(
    (1, 2, 3), [("reflection", "reflect"), ("replication", "edge")]
):
    OPERATORS[f"{_name}_pad{_rank}d"] = _padding(_mode)
    OPERATORS[f"{_name}_pad{_rank}d_backward"] = backward_of(_padding(_mode))
