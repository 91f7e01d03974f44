"""Adds optional plans that are faster at some sizes. Only these are found by sampling."""

import random
from collections.abc import Iterator, Sequence

from pyweb.export.proof import Proof
from pyweb.export.sketches import sizes_in, sketches_in
from pyweb.export.solver import Point
from pyweb.plan.schema import Return

_MOST_TILINGS = 10  # shared among the names
_LEAST_AT_THE_END = 2  # for a name whose plans return, as those do most of the work
_SAMPLES = 96
_OCTAVES = 18  # the product of a sample's unknowns is at most about 2 to this power


def add_tilings(proofs: Sequence[Proof]) -> None:
    """Builds the best plan for some points of each name, from small to large, within a budget."""
    latest = {proof.name: proof for proof in proofs}
    for proof in latest.values():
        returns = any(isinstance(x.plan.exit, Return) for x in proof.plans if not x.built.refusal)
        budget = max(_MOST_TILINGS // len(latest), _LEAST_AT_THE_END * returns)
        for point in _samples(proof):
            if not budget:
                break
            plan = proof.right_at(point)
            if not plan or plan.built.refusal or all(map(point.satisfies, plan.best)):
                continue
            if all(map(point.satisfies, [*plan.as_in_sample, *plan.in_memory])):
                proof.build_at(point, general=False)
                budget -= 1


def _samples(proof: Proof) -> Iterator[Point]:
    """Yields points at which the unknowns are powers of two."""
    region, values = proof.state
    unknowns, generator = region.unknowns, random.Random(0)
    arrays = [x for x in sketches_in(values) if x.label]
    read = [x.element(0, unknowns) for x in arrays if any(x in y.read for y in proof.plans)]
    sizes = map(region.simplified, [*sizes_in(values), *read])
    varying = sorted(frozenset[int]().union(*map(unknowns.within, sizes)))
    samples = {(octave,) * len(varying) for octave in range(_OCTAVES // max(len(varying), 1) + 1)}
    for _ in range(_SAMPLES if len(varying) <= _OCTAVES else 0):
        total = generator.randint(0, _OCTAVES)
        weights = [generator.random() ** 3 for _ in varying]
        samples.add(tuple(round(total * x / sum(weights)) for x in weights))
    for octaves in sorted(samples, key=lambda x: (sum(x), x)):
        point = Point(region, {i: 2**x for i, x in zip(varying, octaves, strict=True)})
        if not point.broken_facts():
            yield point
