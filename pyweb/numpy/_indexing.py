"""Indexing as NumPy does it: to read elements, and through `x.at` to make a changed copy."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import pyweb.numpy as xp
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
from pyweb.ir.tensor import OperandError, Tensor, apply, broadcast, replaced
from pyweb.library.indexing import picked, slice_bounds, with_ranges
from pyweb.library.scatter import scatter
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._errors import ArrayIndexError, ArrayTypeError
from pyweb.numpy._manipulation import expanded_to
from pyweb.numpy._operation import axis_of, flat_or_along, operation, size_of
from pyweb.numpy._tracing import common_type, number_kind, tensor_of

Key = tuple[Any, ...]  # of integers, slices, None, an ellipsis, and arrays of integers

_ALL = slice(None)


def _is_mask(item: Any) -> bool:
    return isinstance(item, bool) or getattr(item, "dtype", None) == np.bool_


def _without_masks(x: Array, key: Any) -> Key:
    """Returns a key as a tuple, with lists as arrays, and each mask as the indices of its trues."""
    items = [_from_list(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    widths = [
        np.ndim(item) if _is_mask(item) else int(item is not None and item is not ...)
        for item in items
    ]
    found: list[Any] = []
    axis = 0
    for item, width in zip(items, widths, strict=True):
        if _is_mask(item):
            if not width or item.shape != x.shape[axis : axis + width]:
                raise ArrayIndexError(
                    f"a mask {list(np.shape(item))} does not suit axis {axis} of {list(x.shape)}."
                )
            found += xp.nonzero(item) if isinstance(item, Array) else np.nonzero(item)
        else:
            found.append(item)
        axis += x.ndim - sum(widths) if item is ... else width
    return tuple(found)


def _from_list(x: Array, item: Any) -> Any:
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*(operator.index(n) if isinstance(n, Array) else n for n in parts))
    if not isinstance(item, list | tuple | range):
        return item
    if all(isinstance(each, bool) for each in item):
        return np.array(item, bool if item else np.int64)
    return xp.asarray(item, device=x._home)


def _spelled_out(x: Tensor, key: Key) -> list[Any]:
    """Returns a key with an item for every axis: the ellipsis becomes whole slices."""
    ellipses = [index for index, item in enumerate(key) if item is ...]
    missing = x.rank - sum(item is not None and item is not ... for item in key)
    if missing < 0 or len(ellipses) > 1:
        raise ArrayIndexError(f"there are too many indices for {x}.")
    index = ellipses[0] if ellipses else len(key)
    return [*key[:index], *[_ALL] * missing, *key[index + 1 :]]


def _is_array(item: Any) -> bool:
    return isinstance(item, Array | np.ndarray)


def _indices(item: ArrayLike) -> Tensor:
    index = tensor_of(item)
    if not index.dtype.is_integer:
        raise ArrayIndexError(f"indices must be integers, not {index.dtype}.")
    if index.dtype is dtypes.UINT64:  # a huge one must not turn negative, and so valid
        index = apply("min", index, 2**62)
    return index if index.dtype is dtypes.INT32 else index.cast(dtypes.INT64)


def _range(item: Any, size: Size) -> tuple[Size, Size, int]:
    """Returns the start, the count and the step of a slice or of one integer."""
    if isinstance(item, slice):
        step = 1 if item.step is None else operator.index(item.step)
        if step == 0:
            raise OperandError("the step of a slice is zero")
        first, end = (0, size) if step > 0 else (-1, -size - 1)
        start = first if item.start is None else size_of(item.start)
        if step < 0 and start < -size:  # where ONNX's Slice takes the first element
            return 0, 0, 1
        return slice_bounds(size, start, end if item.stop is None else size_of(item.stop), step)
    if number_kind(item) is not int:
        raise ArrayIndexError(f"a {type(item).__name__} is no index.")
    index = size_of(item)
    if not -size <= index < size:
        raise ArrayIndexError(f"the index {index} lies outside an axis of {size}.")
    return (index + size if index < 0 else index), 1, 1


def _select(x: Tensor, key: Key) -> Tensor:
    """Returns `x[key]`. As in NumPy, integers count as arrays if there is any."""
    has_arrays = any(map(_is_array, key))
    arrays: dict[int, Tensor] = {}
    axis = 0
    for item in _spelled_out(x, key):
        if item is None:
            x = x.unsqueeze(axis)
        elif _is_array(item):
            arrays[axis] = _indices(item)
        elif isinstance(item, slice):
            start, count, step = _range(item, x.shape[axis])
            x = x.narrow(axis, start, count, step)
        elif has_arrays:
            arrays[axis] = tensor_of(_range(item, x.shape[axis])[0])
        else:
            x = x.entry(axis, _range(item, x.shape[axis])[0])
            continue
        axis += 1
    if not arrays:
        return x
    positions = [index for index, item in enumerate(key) if _is_array(item) or number_kind(item)]
    return picked(x, arrays, in_front=positions[-1] - positions[0] >= len(positions))


@operation
def _index(x: ArrayLike, key: Key) -> Tensor:
    return _select(tensor_of(x), key)


def get_item(x: Array, key: Any) -> Array:
    if _is_mask(key) and not np.ndim(key):
        x, key = x[None], xp.asarray(key, device=x._home)[None]
    items = _without_masks(x, key)
    result = _index(x, items)
    result._is_view = not any(map(_is_array, items))
    return result


@operation
def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Tensor:
    """Picks entries of an axis, or with None of the flat array. A bad index is an error."""
    tensor, axis = flat_or_along(tensor_of(x), axis)
    return f.take(tensor, _indices(indices), axis)


@operation
def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int = -1) -> Tensor:
    """Picks one element of an axis for each index. The other axes broadcast."""
    tensor, index = tensor_of(x), _indices(indices)
    axis = axis_of(tensor, axis)
    if index.rank != tensor.rank:
        raise OperandError(f"the indices {index} do not suit {tensor}")
    shape = broadcast(replaced(tensor.shape, axis, 1), index.shape)
    whole = tensor.expand(*replaced(shape, axis, 1))
    return f.take_along(whole, index.expand(*shape), axis)


def _combined(how: str, old: Tensor, new: Tensor) -> Tensor:
    if how == "none":
        return new
    if old.dtype is dtypes.BOOL:
        how = "or" if how in ("add", "max") else "and"
    return apply(how, old, new)


def _updates(values: ArrayLike, x: Tensor, how: str) -> Tensor:
    if how != "none" and common_type(x, values).is_float != x.dtype.is_float:
        raise ArrayTypeError(f"floats cannot update {x}. Convert one of them with astype.")
    if not number_kind(values) and common_type(x, values) is dtypes.FLOAT64 is not x.dtype:
        raise ArrayTypeError(f"float64 values would be rounded to {x.dtype}. Use astype first.")
    return tensor_of(values, x.dtype)


def _fitted(updates: Tensor, shape: tuple[Size, ...]) -> Tensor:
    while updates.rank > len(shape) and updates.shape[0] == 1:
        updates = updates.entry(0, 0)
    return expanded_to(updates, shape)


def _update_ranges(x: Tensor, key: Key, updates: Tensor, how: str) -> Tensor:
    """Updates slices and single indices."""
    items = [item for item in _spelled_out(x, key) if item is not None]
    ranges = [_range(item, size) for item, size in zip(items, x.shape, strict=True)]
    fitted = _fitted(updates, _select(x, key).shape).reshape(*(count for _, count, _ in ranges))
    if fitted.is_empty:
        return x
    combine = functools.partial(_combined, how)
    return with_ranges(x, ranges, fitted if updates.rank else updates, combine)


def _update_points(x: Tensor, key: Key, updates: Tensor, how: str) -> Tensor:
    """Updates by arrays of indices. The axes after the last index are scattered as whole rows."""
    has_ellipsis = any(item is ... for item in key)
    used = x.rank if has_ellipsis else sum(item is not None for item in key)
    rows, entry = prod(x.shape[:used]), x.shape[used:]
    targets = _select(f.iota(rows, live=True).reshape(*x.shape[:used]), key)
    wide = x if how == "none" else f.widened(x)
    new = _fitted(updates, targets.shape + entry).cast(wide.dtype)
    changed = scatter(
        wide.reshape(rows, prod(entry)),
        targets.reshape(targets.size),
        new.reshape(targets.size, prod(entry)),
        reduction=how,
    )
    return changed.reshape(*x.shape).cast(x.dtype)


@operation
def _at(x: ArrayLike, key: Key, values: ArrayLike, *, how: str) -> Tensor:
    tensor = tensor_of(x)
    update = _update_points if any(map(_is_array, key)) else _update_ranges
    return update(tensor, key, _updates(values, tensor, how), how)


@operation
def _at_mask(x: ArrayLike, mask: ArrayLike, value: ArrayLike, *, how: str) -> Tensor:
    tensor, chosen = tensor_of(x), tensor_of(mask)
    if chosen.shape != tensor.shape[: chosen.rank]:
        raise ArrayIndexError(f"a mask of {list(chosen.shape)} does not suit {tensor}.")
    chosen = chosen.reshape(*chosen.shape, *[1] * (tensor.rank - chosen.rank))
    return f.where(chosen, _combined(how, tensor, _updates(value, tensor, how)), tensor)


@dataclass(frozen=True, eq=False)
class At:
    """What `x.at` and `x.at[index]` give. Each method returns a changed copy of `x`.

    Where an index is repeated, `set` keeps the last value, and the others use every value.
    """

    _array: Array
    _key: Any = ...

    def __getitem__(self, key: Any) -> "At":
        return At(self._array, key)

    def _update(self, values: ArrayLike, how: str) -> Array:
        x = self._array
        if isinstance(values, list | tuple):
            values = xp.asarray(values, x.dtype, device=x._home)
        if _is_mask(self._key) and not getattr(values, "ndim", 0):
            return _at_mask(x, self._key, values, how=how)
        return _at(x, _without_masks(x, self._key), values, how=how)

    def get(self) -> Array:
        return self._array[self._key]

    def set(self, values: ArrayLike) -> Array:
        return self._update(values, "none")

    def add(self, values: ArrayLike) -> Array:
        return self._update(values, "add")

    def multiply(self, values: ArrayLike) -> Array:
        return self._update(values, "mul")

    def min(self, values: ArrayLike) -> Array:
        return self._update(values, "min")

    def max(self, values: ArrayLike) -> Array:
        return self._update(values, "max")
