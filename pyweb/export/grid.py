"""Chooses the sizes at which an export is tried.

A plan's guards change their answer at few places: at small sizes, at remainders, and at limits that
they state as constants. So the grid is dense at first, then geometric, and it is refined at the
roots of the guards found so far. A small range is tried whole.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pyweb.ir.dims import MAX_SIZE
from pyweb.ir.dtypes import Array
from pyweb.plan.schema import Plan

_DENSE = 1024  # every size up to this is tried, for one axis at a time
_STEPS_AN_OCTAVE = 8
_POINTS = 8192  # at which several axes vary together


class Range(NamedTuple):
    """The sizes from `low` to `high`. Without `high`, they end where a device's memory does."""

    low: int = 1
    high: int | None = None

    def __str__(self) -> str:
        if self.low == self.high:
            return f"only {self.low}"
        return f"from {self.low} " + ("up" if self.high is None else f"to {self.high}")


def sizes_in(within: Range, *, dense: int, roots: Collection[int] = ()) -> Array:
    """Returns the first `dense` sizes of a range, then ever fewer, and those next to a root."""
    low, high = within.low, MAX_SIZE if within.high is None else within.high
    steps = range(31 * _STEPS_AN_OCTAVE)
    sizes = {round(2 ** (step / _STEPS_AN_OCTAVE)) for step in steps}
    sizes |= {*range(low, low + dense), high}
    sizes |= {root + offset for root in roots for offset in (-1, 0, 1)}
    return np.array(sorted(size for size in sizes if low <= size <= high), np.float64)


def points_in(ranges: Sequence[Range], *, samples: Array, roots: Collection[int]) -> Array:
    """Returns a row of sizes for each point: first the samples, then the others, small to large."""
    fine = [sizes_in(x, dense=_DENSE, roots=roots) for x in ranges]
    parts = []
    for base in (*samples, [x.low for x in ranges]):
        for axis, sizes in enumerate(fine):
            parts.append(np.tile(np.asarray(base, np.float64), (len(sizes), 1)))
            parts[-1][:, axis] = sizes
    if math.prod(map(len, fine)) <= _POINTS:
        parts.append(np.array(list(itertools.product(*fine))))
    else:
        # The axes share the bits of one number, so that most points fit into memory.
        random = np.random.default_rng(0)
        bits = random.dirichlet(np.ones(len(ranges) + 1), _POINTS)[:, 1:] * 31
        lows = np.array([x.low for x in ranges])
        highs = np.array([MAX_SIZE if x.high is None else x.high for x in ranges])
        parts.append(lows + (np.floor(2**bits) - 1) % (highs - lows + 1))
        parts.append(np.minimum(lows + random.integers(0, 8, bits.shape), highs))
    return ordered(np.concatenate(parts), first=samples)


def ordered(points: Array, *, first: Array) -> Array:
    """Returns the distinct points, those of `first` and then the others from small to large."""
    by_size = points[np.argsort(np.log1p(np.abs(points)).sum(axis=1), kind="stable")]
    joined = np.concatenate([first, by_size])
    if not joined.shape[1]:
        return joined[:1]
    return joined[np.sort(np.unique(joined, axis=0, return_index=True)[1])]


def roots_of(plans: Iterable[Plan]) -> set[int]:
    """Returns the sizes at which the guards of the form `a + b × size` change their answer."""
    roots = set()
    for plan in plans:
        for guard in plan.sizes.guards:
            terms = plan.sizes.lines[guard.register].terms
            if len(terms) == 2 and not terms[0].factors:
                roots.add(-terms[0].coefficient // terms[1].coefficient)
    return {root for root in roots if 0 <= root <= MAX_SIZE}
