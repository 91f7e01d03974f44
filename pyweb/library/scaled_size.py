"""Multiplies a size as float32 does, in exact integers, so that a symbolic size stays symbolic."""

import numpy as np

from pyweb.ir.dims import Size

_EXACT = 2**24  # float32 holds every integer up to this
_SHORT = 256


def scaled_size(size: Size, factor: float) -> Size:
    """Returns `int(np.float32(size) * np.float32(factor))`, for a positive factor.

    A factor of 1 keeps any size, also one that float32 would round.
    """
    if factor == 1:
        return size
    numerator, denominator = float(np.float32(factor)).as_integer_ratio()
    product = _rounded(size) * numerator
    # A factor with few bits, such as 2 or 1.5, gives an exact product and a simple expression.
    if numerator <= _SHORT and product <= _EXACT:
        return product // denominator
    # Rounding lifts a product to the next integer across a gap of at most 2⁻²⁵ to 2⁻²⁴ of itself.
    # Where the two agree, its exponent does not matter, and costs no guard.
    low, high = (product * (n + 1) // (denominator * n) for n in (2 * _EXACT, _EXACT))
    if high < _EXACT // 2 and low == high:
        return low
    return _rounded(product) // denominator


def _rounded(integer: Size) -> Size:
    """Returns an integer rounded to 24 bits, with ties to even. It guards a longer one's width."""
    unit = 1
    while integer > _EXACT * unit:
        unit *= 2
    if unit == 1:
        return integer
    return (integer + unit // 2 - 1 + integer // unit % 2) // unit * unit
