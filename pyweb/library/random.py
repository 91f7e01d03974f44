"""Counter-based random numbers: each value is a hash of its position and a key.

There is no generator state to carry from one element to the next, so a draw is elementwise work,
and one key gives the same bits on every device.
"""

import math
from dataclasses import dataclass

from pyweb.ir import dtypes
from pyweb.ir.dims import Shape, Size, prod
from pyweb.ir.ops import iota, softmax
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.scan import scan
from pyweb.library.sort import count_at_most

_GOLDEN_RATIO = 0x9E3779B9  # as a fraction of 2**32; it keeps the streams of one seed far apart


@dataclass(frozen=True)
class Key:
    """Two uint32 scalars that decide a draw. A caller advances `counter` to get new values."""

    seed: Tensor
    counter: Tensor


def _hash(x: Tensor) -> Tensor:
    """Returns uint32 words mixed by MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = apply("xor", x, apply("shr", x, shift)) * factor
    return x


def uniform(key: Key, shape: Shape, *, stream: int = 0) -> Tensor:
    """Returns float32 values strictly between 0 and 1. The streams of a key are independent."""
    salt = _hash(_hash(key.seed + stream * _GOLDEN_RATIO) + key.counter)
    positions = iota(prod(shape), live=True).cast(dtypes.UINT32)
    bits = _hash(apply("xor", _hash(positions), salt))
    return ((apply("shr", bits, 9).cast(dtypes.FLOAT32) + 0.5) / 2**23).reshape(*shape)


def normal(radius_key: Key, angle_key: Key, shape: Shape) -> Tensor:
    """Returns standard normal float32 values, by the Box-Muller transform.

    The two keys may be the same, since they are read in different streams.
    """
    radius = apply("sqrt", -2 * apply("log", uniform(radius_key, shape)))
    angle = 2 * math.pi * uniform(angle_key, shape, stream=1)
    return radius * apply("cos", angle)


def categorical(key: Key, logits: Tensor, count: Size) -> Tensor:
    """Draws int32 classes [batch, count] from `logits` [batch, classes], by inverting the CDF."""
    batch, classes = logits.shape
    cdf = scan("add", softmax(logits.cast(dtypes.FLOAT32), [1]), 1)
    draws = uniform(key, (batch, count)) * cdf.narrow(1, classes - 1, 1)
    return apply("min", count_at_most(cdf, draws), classes - 1)
