"""Proves that the plans of one name cover a region, and builds those that are missing.

It takes a point of the region, and a plan that is right there. Each of that plan's guards either
holds throughout the region or splits it, and the part where it fails is treated in the same way.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyweb.errors import Error, OutOfMemoryError, UnsupportedError
from pyweb.export.applying import Applied, bind
from pyweb.export.cover import LARGEST_BINDING, MOST_PLANS, Built, Cover, TooManyPlans
from pyweb.export.regions import Region
from pyweb.export.sketches import State, example, sizes_in, sketches_in
from pyweb.export.solver import Point, Unproved, farthest, find_point, may_have_points
from pyweb.export.unknowns import at_most
from pyweb.ir import dims
from pyweb.ir.dims import MAX_SIZE, Dim

_PINS_TO_JUDGE = 16  # plans for exact values, after which their number is extrapolated


@dataclass
class Proof:
    """Builds plans until each point of a state's region has one, or is refused.

    `refused` gets the regions that need no plan, each with its error. With `is_typical`, it also
    builds some plans that are only faster.
    """

    cover: Cover
    name: str
    state: State
    is_typical: bool = False
    refused: list[tuple[Region, Error]] = field(default_factory=list)
    _plans: list[Applied] = field(default_factory=list)
    _chosen: list[Applied] = field(default_factory=list)
    _seen: int = 0

    def run(self) -> Iterator[tuple[Applied, Region]]:
        """Yields each plan that an executor may choose, with the region in which it is right."""
        region, values = self.state.region.where(), self.state.values
        for array in sketches_in(values):
            for axis in array.shape:  # where states were merged, the region may have lost this
                if dims.bounds(axis)[0] < 0:
                    region.add(at_most(0, axis))
            if isinstance(array.size, Dim):
                region.add(at_most(array.size * array.dtype.bits, 8 * LARGEST_BINDING))
        for size in sizes_in(values):
            if isinstance(size, Dim):
                region.add(at_most(size, MAX_SIZE))
        self._split(region)
        for x in self.plans:
            if not x.built.refusal and (x in self._chosen or not self.is_typical):
                served = region.where(*x.as_in_sample, *x.traced, *x.compiled, *x.in_memory)
                if may_have_points(served):
                    yield x, served

    @property
    def plans(self) -> list[Applied]:
        """The plans so far that take values of the state's types."""
        for built in self.cover.built[self.name][self._seen :]:
            if (arrays := bind(built.plan, self.state.values)) is not None:
                self._plans.append(Applied(built, arrays, self.state.region.unknowns))
            self._seen += 1
        return self._plans

    def right_at(self, point: Point) -> list[Applied]:
        """Returns the plans that are right at a point, first the one that an executor chooses."""
        right = [x for x in self.plans if all(map(point.satisfies, [*x.traced, *x.compiled]))]
        return sorted(right, key=lambda x: misses(x, point))

    def build_at(self, point: Point) -> Applied:
        examples = example(self.state.values, point, self.state.region.unknowns)
        try:
            built = self.cover.build(self.name, examples)
        except (OutOfMemoryError, UnsupportedError) as error:
            if isinstance(error, TooManyPlans) or not self.cover.built[self.name]:
                raise
            raise Unproved(f"some sizes cannot be compiled: {error}") from None
        applied = self.plans[-1]
        assert applied.built is built
        self._check_number(built, applied)
        return applied

    def _split(self, region: Region, *, goes_far: bool = False) -> None:
        """Covers a region. If it `goes_far`, it starts from large sizes, not from usual ones.

        That suits the sizes at which a kernel's limit is passed: the way with longer rows is right
        for shorter ones too, so one plan stands for all the layers that pass the limit in turn.
        """
        if not (point := find_point(region)):
            return
        if goes_far and not self.right_at(point):
            point = farthest(point)
        plan = next(iter(self.right_at(point)), None)
        if not plan or (self.is_typical and not self._suits(plan, point)):
            plan = self.build_at(point)
        rest = region.where(*plan.as_in_sample)
        if not all(map(point.satisfies, plan.as_in_sample)):
            self._split(rest)
            return
        self._chosen.append(plan)
        # Sizes at which the same function needs more memory than there is need no other kernels.
        for conditions in (plan.traced, plan.in_memory, plan.compiled):
            for condition in conditions:
                if conditions is not plan.in_memory and not rest.implies(condition):
                    count = len(self.plans)
                    self._split(rest.where(condition.negated), goes_far=conditions is plan.compiled)
                    if any(_covers(x, region) for x in self.plans[count:]):
                        return
                rest.add(condition)
        if plan.built.refusal:
            self.refused.append((rest, plan.built.refusal))

    def _suits(self, plan: Applied, point: Point) -> bool:
        """Returns whether a plan is good enough for a typical run. Few are built only for speed."""
        return bool(plan.built.refusal) or not misses(plan, point) or len(self.plans) > 1

    def _check_number(self, built: Built, latest: Applied) -> None:
        """Refuses to go on as soon as it is clear that the plans would be too many."""
        if built.plan.pins and not self.cover.allows_pins:
            sizes = list(map(self.state.region.simplified, latest.pinned_sizes))
            # A size that has only one value, such as a rank, needs only one plan.
            if built.plan.pinned or not sizes or not all(isinstance(x, int) for x in sizes):
                raise TooManyPlans.like(built.plan)
        if sum(bool(x.plan.pins) for x in self.cover.built[self.name]) < _PINS_TO_JUDGE:
            return
        region, unknowns = self.state.region, self.state.region.unknowns
        for size in map(region.simplified, latest.pinned_sizes):
            parts = [size], list(map(unknowns.product, unknowns.within(size)))
            counts = (math.prod(b - a + 1 for a, b in map(region.bounds, x)) for x in parts)
            if min(counts) > MOST_PLANS:
                raise TooManyPlans.like(built.plan)


def misses(plan: Applied, point: Point) -> int:
    """Returns how many of a plan's guards for speed fail at a point."""
    return sum(not point.satisfies(x) for x in plan.best)


def _covers(plan: Applied, region: Region) -> bool:
    return not plan.built.refusal and all(map(region.implies, [*plan.traced, *plan.compiled]))
