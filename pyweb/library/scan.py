"""Prefix scans, as Hillis and Steele's parallel scan with a radix of eight.

In one pass, each element is combined with seven earlier ones that lie `reach` apart. It then covers
eight times as many inputs as before, so an axis of n elements takes ceil(log8 n) passes. A pass
only gathers and computes elementwise, and so is one kernel.
"""

import functools
from collections.abc import Callable

from pyweb.ir.dims import passes_to_cover
from pyweb.ir.ops import along, eq, identity_of, iota, pad, stored, take, where, widened
from pyweb.ir.tensor import Tensor, apply

Combine = Callable[[Tensor, Tensor], Tensor]

_RADIX = 8


def scan(x: Tensor, axis: int, combine: Combine, *, keys: Tensor | None = None) -> Tensor:
    """Returns the inclusive scan of `x` along an axis.

    `combine(earlier, later)` must be associative. With `keys`, the scan is segmented: it starts
    anew at each new key. They are a vector as long as the axis, in which equal values are
    neighbours.
    """
    size, reach = x.shape[axis], 1
    indices = iota(size, live=not x.is_constant)
    for _ in range(passes_to_cover(size, _RADIX)):
        total = x
        for distance in range(reach, reach * _RADIX, reach):
            if isinstance(size, int) and distance >= size:
                break
            in_segment = indices >= distance
            if keys is not None:
                in_segment &= eq(take(keys, indices - distance, 0, clamped=True), keys)
            earlier = take(x, indices - distance, axis, clamped=True)
            total = where(along(in_segment, axis, x.rank), combine(earlier, total), total)
        x, reach = stored(total), reach * _RADIX
    return x


def cumulative(
    function: str, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Returns the running sums ("add") or products ("mul") along an axis."""
    if x.is_empty:
        return x
    y = widened(x).flip(axis) if reverse else widened(x)
    y = scan(y, axis, functools.partial(apply, function))
    if exclusive:
        shifted = pad(y, axis, before=1, after=0, value=identity_of(function, y.dtype))
        y = shifted.narrow(axis, 0, x.shape[axis])
    return (y.flip(axis) if reverse else y).cast(x.dtype)
