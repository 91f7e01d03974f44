"""Adds optional plans that are faster at some sizes. Only these are found by sampling."""

import itertools
from collections.abc import Iterator, Sequence

from pyweb.export.proof import Proof, misses
from pyweb.export.sketches import sizes_in, sketches_in
from pyweb.export.solver import Point
from pyweb.plan.schema import Return

_MOST_TILINGS = 10  # shared among the names
_LEAST_AT_THE_END = 2  # for a name whose plans return, as those do most of the work
_DOUBLINGS = 12  # of the usual sizes, in all
_MOST_HALVINGS = 24


def add_tilings(proofs: Sequence[Proof]) -> None:
    """Builds the best plan for a few points of each name, which are spread from small to large."""
    latest = {proof.name: proof for proof in proofs}
    for proof in latest.values():
        returns = any(isinstance(x.plan.exit, Return) for x in proof.plans if not x.built.refusal)
        budget = max(_MOST_TILINGS // len(latest), _LEAST_AT_THE_END * returns)
        points = [x for x in _ascending_points(proof) if _is_reached(proof, x)]
        unsuited = (x for x in _ends_first(points) if all(misses(y, x) for y in proof.right_at(x)))
        for point in itertools.islice(unsuited, budget):
            proof.build_at(point)


def _is_reached(proof: Proof, point: Point) -> bool:
    plans = [] if point.broken_facts() else proof.right_at(point)
    if not plans or plans[0].built.refusal:
        return False
    return all(map(point.satisfies, [*plans[0].as_in_sample, *plans[0].in_memory]))


def _ascending_points(proof: Proof) -> list[Point]:
    """Returns the usual point, and those that halving or doubling the unknowns in turn leads to."""
    region, values = proof.state
    unknowns = region.unknowns
    arrays = [x for x in sketches_in(values) if x.label]
    read = [x.element(0, unknowns) for x in arrays if any(x in y.read for y in proof.plans)]
    sizes = map(region.simplified, [*sizes_in(values), *read])
    varying = sorted(frozenset[int]().union(*map(unknowns.within, sizes)))
    usual = Point(region, {})

    def scaled(factor: float, steps: int) -> Iterator[Point]:
        wanted, turns = {i: usual(unknowns.product(i)) for i in varying}, list(varying)
        while turns and steps:
            index = turns.pop(0)
            point = Point(region, wanted | {index: max(int(wanted[index] * factor), 1)})
            if (size := point(unknowns.product(index))) != wanted[index]:
                wanted[index], steps = size, steps - 1
                turns.append(index)
                yield point

    return [*reversed(list(scaled(0.5, _MOST_HALVINGS))), usual, *scaled(2, _DOUBLINGS)]


def _ends_first(points: Sequence[Point]) -> Iterator[Point]:
    """Yields the last and the first point, and then the middle of ever shorter gaps."""
    yield from (*points[-1:], *points[:1])
    gaps = [(0, len(points) - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            yield points[middle]
            gaps += [(middle, high), (low, middle)]
