"""Finds the plans that serve a whole space of inputs, and which part of it the model takes."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyweb.errors import Error, InputError, OutOfMemoryError, UnsupportedError
from pyweb.export.cover import LARGEST_BINDING, Cover, LeftOut, TooManyPlans
from pyweb.export.regions import Region
from pyweb.export.sequences import Sequences
from pyweb.export.sketches import State, sketches_in
from pyweb.export.solver import Unproved, find_point, may_have_points
from pyweb.export.space import Range, Space, Variable
from pyweb.export.tilings import add_tilings
from pyweb.export.unknowns import Condition, Unknowns, at_most, equal
from pyweb.export.walker import MOST_UNROLLED, Walker
from pyweb.ir import dims
from pyweb.ir.dims import Dim, Size
from pyweb.plan.schema import Plan

_CHEAP = 512  # elements that a trial may have, even if that is over twice the sample's
_LONGEST_STEP = 1024
_NARROWER = (2**16, 1024, MOST_UNROLLED, 8)  # the largest sizes to try, if a proof fails

Sizes = Mapping[str, int]  # by variable


@dataclass(frozen=True, kw_only=True)
class Explored:
    """The plans for a space of inputs, and the part of it that they serve.

    `trials` are points that the model takes: a typical one, the smallest, and two more.
    `variables` are narrowed to what the model takes, and to what has been proved. `narrowed` says
    why, if it is the latter. `left_out` says what else has no plan. `fixed` has the inputs whose
    content must be as in the sample. `usual` are the plans that a typical run goes through.
    """

    space: Space
    trials: Sequence[Sizes]
    variables: tuple[Variable, ...]
    fixed: Mapping[str, Any]
    plans: Collection[Plan]
    usual: Collection[Plan]
    narrowed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


def explore(name: str, space: Space, cover: Cover, new_walker: Callable[..., Walker]) -> Explored:
    """Builds an entry's plans. A fed integer varies too, unless each value would need a plan."""
    try:
        explored = _within_proof(name, space, new_walker)
    except (TooManyPlans, Unproved) as error:
        names = [x.name for x in space.variables]
        advice = f" Give a short range for one of {names}." if names else ""
        raise UnsupportedError(f"{error}.{advice}") from None
    for scalar in (x for x in space.scalars("iu") if x in explored.fixed):
        wider = explored.space.varying(scalar, Range(min(int(space.contents[scalar].item()), 0)))
        before, cover.allows_pins = {k: len(x) for k, x in cover.built.items()}, False
        try:
            explored = replace(_explore(name, wider, new_walker), narrowed=explored.narrowed)
        except UnsupportedError:
            for key, plans in cover.built.items():
                del plans[before.get(key, 0) :]
        finally:
            cover.allows_pins = True
    return explored


def _within_proof(name: str, space: Space, new_walker: Callable[..., Walker]) -> Explored:
    """Explores the space, or else the widest of some smaller ones for which the proof succeeds."""
    try:
        return _explore(name, space, new_walker)
    except Unproved as error:
        for most in _NARROWER:
            smaller = space.up_to(most)
            if smaller.variables != space.variables:
                with contextlib.suppress(Unproved):
                    return replace(_explore(name, smaller, new_walker), narrowed=(str(error),))
        raise


def _explore(name: str, space: Space, new_walker: Callable[..., Walker]) -> Explored:
    unknowns = Unknowns()
    sizes = {
        x.name: unknowns.new(x.range.low, x.range.highest, usual=x.sample) for x in space.variables
    }
    values, sequences = space.sketch(sizes), Sequences(unknowns)

    def walk(at: Sizes | None = None) -> tuple[Walker, list[Region]]:
        walker = new_walker(unknowns=unknowns, sequences=sequences, is_typical=at is not None)
        region = Region(unknowns).where(*(equal(sizes[key], x) for key, x in (at or {}).items()))
        return walker, [x.region for x in walker.call(name, State(region, values))]

    sample = {x.name: x.sample for x in space.variables}
    usual, is_valid = walk(sample)
    walker, ends = walk()
    elements = sum(dims.value(x.size) for x in sketches_in(space.sketch(sample)))
    trials = _trials(ends, sizes, sample, elements=elements)
    if not trials:
        raise _refusal(usual, walker)
    if not is_valid:
        usual, _ = walk(trials[0])
    # A new plan may be chosen wherever it is right, so what follows it needs a proof too.
    count = walker.cover.count if len(walker.proofs) == 1 and is_valid else None
    add_tilings(walker.proofs)
    while count != walker.cover.count:
        count = walker.cover.count
        walker, ends = walk()
    variables, left_out = _taken(space.variables, sizes, ends, walker)
    return Explored(
        space=space,
        trials=trials,
        variables=tuple(x._replace(sample=trials[0][x.name]) for x in variables),
        fixed={name: x for name, x in space.contents.items() if id(x) in walker.read},
        plans=walker.used | usual.used,
        usual=usual.used,
        left_out=left_out,
    )


def _refusal(*walkers: Walker) -> Error:
    for walker in walkers:
        for _, error in walker.refused:
            return error
    if any(walkers[-1].cover.built.values()):
        return OutOfMemoryError(f"a tensor takes over {LARGEST_BINDING:,} bytes at every size.")
    return InputError("the model takes no size within the ranges.")


def _trials(
    ends: Sequence[Region], sizes: Mapping[str, Size], sample: Sizes, *, elements: int
) -> list[Sizes]:
    """Returns distinct points that come to an end, near the sample and up to three other sizes."""
    found: list[Sizes] = []
    cost = max(elements, *sample.values(), 1)  # a fed integer is a size too
    growth = max(_CHEAP / cost, 2) ** (1 / max(len(sample), 1))
    for scale in (1, 0, growth, growth / 2.5, growth / 1.5):
        near = {key: math.ceil(size * scale) for key, size in sample.items()}
        wanted = {max(x.terms)[0]: near[key] for key, x in sizes.items() if isinstance(x, Dim)}
        points = []
        for region in ends:
            with contextlib.suppress(Unproved):
                if point := find_point(region, wanted):
                    points.append({key: point(size) for key, size in sizes.items()})
        distances = [sum(abs(x[key] - near[key]) for key in near) for x in points]
        if points and (nearest := points[distances.index(min(distances))]) not in found:
            found.append(nearest)
    return found[:4]


def _taken(
    variables: Sequence[Variable], sizes: Mapping[str, Size], ends: Sequence[Region], walker: Walker
) -> tuple[list[Variable], tuple[str, ...]]:
    """Returns the variables narrowed to accepted sizes, and the gaps that no range can express."""
    refused = [x for x in walker.refused if not isinstance(x[1], OutOfMemoryError)]
    if not refused:
        return list(variables), ()
    for region, _ in refused:
        region.settle()
    narrowed = [
        x._replace(range=_narrowed(x.range, sizes[x.name], ends, [y for y, _ in refused]))
        for x in variables
    ]
    within = [at_most(sizes[x.name], x.range.highest) for x in narrowed]
    gaps = (x for region, x in refused if isinstance(x, LeftOut) and _meets([region], *within))
    phrases = list(map(str, gaps))
    for x in narrowed:
        if x.range.step == 1 and (phrase := _multiples(x.name, sizes[x.name], ends)):
            phrases.append(phrase)
    return narrowed, tuple(dict.fromkeys(phrases))


def _meets(regions: Sequence[Region], *conditions: Condition) -> bool:
    return any(may_have_points(region.where(*conditions)) for region in regions)


def _first(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Returns the least number at which a monotonic test holds. It is taken to hold at `high`."""
    step = 1
    while low < high:
        middle, step = min(low + step - 1, (low + high) // 2), step * 16
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def _next_taken(start: int, size: Size, ends: Sequence[Region]) -> int:
    """Returns the least size from `start` on at which a run may end. It does not look far."""
    above = at_most(start, size)
    return _first(start, start + _LONGEST_STEP, lambda x: _meets(ends, above, at_most(size, x)))


def _step_from(start: int, size: Size, ends: Sequence[Region]) -> int:
    """Returns the distance between the sizes that are taken from `start` on, or else 1."""
    step = _next_taken(start + 1, size, ends) - start
    is_between = at_most(start, size), Condition((size - start) % step, "nonzero")
    return 1 if not 1 < step <= _LONGEST_STEP or _meets(ends, *is_between) else step


def _multiples(name: str, size: Size, ends: Sequence[Region]) -> str | None:
    """Describes a step that only tiny sizes escape, as those do that pooling makes empty."""
    if isinstance(size, int) or not _meets(ends, equal(size, _LONGEST_STEP)):
        return None
    step = _step_from(_LONGEST_STEP, size, ends)
    if step == 1 or _LONGEST_STEP % step or _step_from(step, size, ends) != step:
        return None
    return f"{name} beyond {step} only in multiples of {step}"


def _narrowed(within: Range, size: Size, ends: Sequence[Region], refused: list[Region]) -> Range:
    """Returns a range without the sizes at which no run succeeds, as far as a range can say."""
    if isinstance(size, int):
        return within
    least = min(x.bounds(size)[0] for x in ends)
    most = max(x.bounds(size)[1] for x in ends)
    low = _first(least, most, lambda x: _meets(ends, at_most(size, x)))
    step = _step_from(low, size, ends)
    # The range stays open if it is memory that ends it, and not a refusal.
    starts = sorted({start for x in refused if (start := x.bounds(size)[0]) > low})
    limit = next((x for x in starts if not _meets(ends, at_most(x, size))), None)
    return Range(low, within.high if limit is None else limit - 1, step)
