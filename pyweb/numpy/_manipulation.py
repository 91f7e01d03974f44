"""The functions that rearrange, join and repeat elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import pyweb.numpy as xp
from pyweb.ir import ops as f
from pyweb.ir.dims import Dim, Size, prod, same
from pyweb.ir.tensor import OperandError, Tensor, broadcast, replaced
from pyweb.library.indexing import extended, sliced
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._errors import ArrayValueError
from pyweb.numpy._operation import (
    Axes,
    axes_of,
    axis_of,
    flat_or_along,
    operation,
    operations,
    shape_of,
    size_of,
    view,
)
from pyweb.numpy._tracing import number_kind, promoted, tensor_of


@view
@operation
def reshape(x: ArrayLike, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """Gives the elements another shape, in which one size may be -1. `copy` makes no difference."""
    tensor, wanted = tensor_of(x), list(shape_of(shape))
    free = [axis for axis, size in enumerate(wanted) if size < 0]
    if len(free) == 1 and wanted[free[0]] == -1:
        others = prod(size for axis, size in enumerate(wanted) if axis != free[0])
        if others != 0 and tensor.size % others == 0:
            wanted[free.pop()] = tensor.size // others
    if free:
        raise OperandError(f"{tensor} cannot be reshaped to {wanted}")
    return tensor.reshape(*wanted)


def ravel(x: ArrayLike, /) -> Array:
    return reshape(x, -1)


@view
@operation
def permute_dims(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """Puts the axes in a new order, or with None in the reverse one."""
    tensor = tensor_of(x)
    return tensor.permute(*(range(tensor.rank)[::-1] if axes is None else axes_of(tensor, axes)))


@view
@operation
def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Tensor:
    tensor = tensor_of(x)
    sources, targets = axes_of(tensor, source), axes_of(tensor, destination)
    if len(sources) != len(targets):
        raise OperandError(f"the axes {sources} cannot be moved to {targets}")
    order = [axis for axis in range(tensor.rank) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return tensor.permute(*order)


@view
@operation
def swapaxes(x: ArrayLike, axis1: int, axis2: int, /) -> Tensor:
    tensor = tensor_of(x)
    a, b = axis_of(tensor, axis1), axis_of(tensor, axis2)
    return tensor.permute(*({a: b, b: a}.get(axis, axis) for axis in range(tensor.rank)))


def matrix_transpose(x: ArrayLike, /) -> Array:
    return swapaxes(x, -1, -2)


@view
@operation
def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Tensor:
    tensor = tensor_of(x)
    for each in sorted(axes_of(tensor, axis, extra=len(shape_of(axis)))):
        tensor = tensor.unsqueeze(each)
    return tensor


@view
@operation
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """Removes axes of size 1: those that are named, or all of them."""
    tensor = tensor_of(x)
    named = axes_of(tensor, axis)
    dropped = [each for each in named if tensor.shape[each] == 1]
    if axis is not None and dropped != named:
        raise OperandError(f"axis {axis} of {tensor} does not have the size 1")
    return tensor.reshape(*(n for each, n in enumerate(tensor.shape) if each not in dropped))


@view
@operation
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    tensor = tensor_of(x)
    for each in axes_of(tensor, axis):
        tensor = tensor.flip(each)
    return tensor


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    try:
        return broadcast((), *map(shape_of, shapes))
    except OperandError as error:
        raise ArrayValueError(f"{error}.") from None


def expanded_to(x: Tensor, shape: tuple[Size, ...]) -> Tensor:
    """Broadcasts to exactly this shape."""
    if broadcast(x.shape, shape) != shape:
        raise OperandError(f"{x} cannot be broadcast to {list(shape)}")
    return x.expand(*shape)


@view
@operation
def broadcast_to(x: ArrayLike, /, shape: Any) -> Tensor:
    return expanded_to(tensor_of(x), shape_of(shape))


@operations
def broadcast_arrays(*arrays: ArrayLike) -> list[Tensor]:
    tensors = list(map(tensor_of, arrays))
    shape = broadcast((), *(x.shape for x in tensors))
    return [x.expand(*shape) for x in tensors]


@operations
def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> list[Tensor]:
    """Returns the coordinates of a grid. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise OperandError(f'indexing is {indexing!r}, not "xy" or "ij"')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [f.along(tensor_of(x), axis, len(axes)) for x, axis in zip(arrays, axes, strict=True)]
    shape = broadcast((), *(x.shape for x in lines))
    return [x.expand(*shape) for x in lines]


@operation
def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """Joins arrays along an axis. With None, they are flattened first."""
    parts = [flat_or_along(x, axis) for x in promoted(*arrays)]
    first, along = parts[0]
    for x, _ in parts:
        if replaced(x.shape, along, 0) != replaced(first.shape, along, 0):
            raise OperandError(f"{first} and {x} cannot be joined along axis {axis}")
    return f.concat([x for x, _ in parts], along)


@operation
def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Tensor:
    """Joins arrays of one shape along a new axis."""
    first, *others = promoted(*arrays)
    for x in others:
        if x.shape != first.shape:
            raise OperandError(f"{first} and {x} differ in shape")
    return f.stack([first, *others], axis_of(first, axis, extra=1))


@operations
def unstack(x: ArrayLike, /, *, axis: int = 0) -> list[Tensor]:
    tensor = tensor_of(x)
    return [tensor.entry(axis, index) for index in range(tensor.shape[axis_of(tensor, axis)])]


@operations
def split(x: ArrayLike, indices_or_sections: Any, /, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into a number of equal parts, or at a list of indices."""
    tensor = tensor_of(x)
    axis = axis_of(tensor, axis)
    size = tensor.shape[axis]
    if isinstance(indices_or_sections, list | tuple):
        cuts = [0, *shape_of(indices_or_sections), size]
        return [sliced(tensor, axis, a, b, 1) for a, b in itertools.pairwise(cuts)]
    count = int(size_of(indices_or_sections))
    if count < 1 or size % count != 0:
        raise OperandError(f"axis {axis} of {tensor} cannot be cut into {count} equal parts")
    return [tensor.narrow(axis, size // count * i, size // count) for i in range(count)]


@operation
def roll(x: ArrayLike, /, shift: Any, axis: Axes = None) -> Tensor:
    """Shifts elements along axes. Those that leave one end come in at the other."""
    tensor = tensor_of(x)
    rolled = tensor.reshape(tensor.size) if axis is None else tensor
    axes = [axis_of(rolled, each) for each in shape_of(0 if axis is None else axis)]
    shifts = shape_of(shift)
    if len(shifts) not in (1, len(axes)):
        raise OperandError(f"the shifts {shift} do not suit the axes {axis}")
    if tensor.is_empty:
        return tensor
    for each, by in zip(axes, shifts * len(axes), strict=False):
        size = rolled.shape[each]
        sources = f.iota(size, live=True) - by % size
        rolled = f.take(rolled, f.where(sources < 0, sources + size, sources), each, clamped=True)
    return rolled.reshape(*tensor.shape)


@operation
def tile(x: ArrayLike, repetitions: Any, /) -> Tensor:
    tensor, counts = tensor_of(x), shape_of(repetitions)
    rank = max(tensor.rank, len(counts))
    shape, counts = ((1,) * (rank - len(each)) + each for each in (tensor.shape, counts))
    spread = tensor.reshape(*(n for size in shape for n in (1, size)))
    spread = spread.expand(*(n for pair in zip(counts, shape, strict=True) for n in pair))
    return spread.reshape(*(count * size for count, size in zip(counts, shape, strict=True)))


@operation
def _repeat(x: ArrayLike, count: Size, axis: int | None) -> Tensor:
    tensor, axis = flat_or_along(tensor_of(x), axis)
    return f.repeated(tensor, axis, size_of(count))


def repeat(x: ArrayLike, repeats: Any, /, axis: int | None = None) -> Array:
    """Repeats each entry of an axis: as often as one integer says, or its own of an array."""
    if number_kind(repeats) is int:
        return _repeat(x, repeats, axis)
    x = xp.asarray(x)
    counts = xp.asarray(repeats, device=x._home)
    xp._searching.require_values("repeat by an array")
    if xp.any(counts < 0):
        raise ArrayValueError("repeat: a count is negative.")
    counts = broadcast_to(counts, x.size if axis is None else x.shape[axis])
    steps = xp.arange(int(counts.sum()), device=x._home)
    return xp.take(x, xp.searchsorted(counts.cumsum(dtype=xp.int64), steps, side="right"), axis)


@operation
def pad(
    x: ArrayLike, pad_width: Any, /, mode: str = "constant", constant_values: ArrayLike = 0
) -> Tensor:
    """Pads every axis, with a "constant", or in the mode "edge", "reflect" or "wrap".

    `pad_width` is one number, one pair (before, after), or a pair for each axis.
    """
    tensor = tensor_of(x)
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise OperandError(f'mode is {mode!r}, not "constant", "edge", "reflect" or "wrap"')
    is_nested = isinstance(pad_width, list | tuple) and not all(
        isinstance(each, int | Dim) for each in pad_width
    )
    pairs = [shape_of(each) for each in pad_width] if is_nested else [shape_of(pad_width)]
    is_valid = all(len(pair) in (1, 2) and min(pair) >= 0 for pair in pairs)
    if not is_valid or len(pairs) not in (1, tensor.rank):
        raise OperandError(f"the widths {pad_width} do not suit {tensor}")
    for axis, pair in zip(range(tensor.rank), pairs * tensor.rank, strict=False):
        before, after = pair[0], pair[-1]
        if mode == "constant":
            tensor = f.pad(tensor, axis, before, after, tensor_of(constant_values, tensor.dtype))
        elif not same(before + after, 0):
            tensor = extended(tensor, axis, before=before, after=after, mode=mode)
    return tensor


@view
@operation
def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Returns a diagonal of two axes, as the last axis."""
    tensor = tensor_of(x)
    axes = axes_of(tensor, (axis1, axis2))
    tensor = tensor.permute(*axes, *(axis for axis in range(tensor.rank) if axis not in axes))
    top, left = (0, offset) if offset >= 0 else (-offset, 0)
    steps = f.iota(max(min(tensor.shape[0] - top, tensor.shape[1] - left), 0), live=True)
    return f.gather(tensor, steps + top, steps + left, clamped=True).move(0, -1)
