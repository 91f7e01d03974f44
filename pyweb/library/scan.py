"""Inclusive prefix scans: by the primitive `Scan`, or spelled out as gathers."""

import functools
from collections.abc import Callable

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, bounds
from pyweb.ir.ops import along, eq, identity_of, iota, pad, stored, take, where, widened
from pyweb.ir.tensor import Tensor, apply, make

_RADIX = 8
_SHORT = _RADIX**3  # up to here, gathers take no more passes than the kernel
_SMALLEST_CLASS, _CLASS_RATIO = 4096, 64


def scan(function: str, x: Tensor, axis: int, *, keys: Tensor | None = None) -> Tensor:
    """Returns the running "add", "mul", "min" or "max" along an axis.

    With int32 `keys`, the scan is segmented: it starts anew at each new key. They are a vector as
    long as the axis, in which equal values are neighbours.
    """
    if x.dtype.bits < 32:
        wide = x.cast(dtypes.FLOAT32 if x.dtype.is_float else dtypes.INT32)
        return scan(function, wide, axis, keys=keys).cast(x.dtype)
    if bounds(x.shape[axis])[1] <= _SHORT:
        return by_gathers(functools.partial(apply, function), x, axis, keys=keys)
    return make(p.Scan(function, axis), [x] if keys is None else [x, keys], x.shape, x.dtype)


def spelled_out(op: p.Scan, x: Tensor, keys: Tensor | None = None) -> Tensor:
    """Returns a `Scan` as gathers, which can be cut anywhere, and differentiated."""
    return by_gathers(functools.partial(apply, op.function), x, op.axis, keys=keys)


def by_gathers(
    combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int, *, keys: Tensor | None = None
) -> Tensor:
    """Returns the scan for any associative `combine(earlier, later)`, after Hillis and Steele.

    In one pass, each element is combined with seven earlier ones that lie `reach` apart. It then
    covers eight times as many inputs as before. A pass only gathers and computes elementwise.
    """
    size, reach = x.shape[axis], 1
    indices, covered = iota(size, live=not x.is_constant), _longest_of_class(size)
    while reach < covered:
        total = x
        for distance in range(reach, min(reach * _RADIX, covered), reach):
            in_segment = indices >= distance
            if keys is not None:
                in_segment &= eq(take(keys, indices - distance, 0, clamped=True), keys)
            earlier = take(x, indices - distance, axis, clamped=True)
            total = where(along(in_segment, axis, x.rank), combine(earlier, total), total)
        x, reach = stored(total), reach * _RADIX
    return x


def _longest_of_class(size: Size) -> int:
    """Returns a limit for a size. A symbolic one is guarded by it, so the classes are wide."""
    limit = _SMALLEST_CLASS
    while size > limit:
        limit *= _CLASS_RATIO
    return min(limit, bounds(size)[1])


def cumulative(
    function: str, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Returns the running sums ("add") or products ("mul") along an axis."""
    if x.is_empty:
        return x
    y = scan(function, widened(x).flip(axis) if reverse else widened(x), axis)
    if exclusive:
        shifted = pad(y, axis, before=1, after=0, value=identity_of(function, y.dtype))
        y = shifted.narrow(axis, 0, x.shape[axis])
    return (y.flip(axis) if reverse else y).cast(x.dtype)
