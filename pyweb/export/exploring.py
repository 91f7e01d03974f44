"""Finds the plans that serve a whole space of inputs, and which part of it the model takes."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyweb.errors import Error, InputError, OutOfMemoryError, UnsupportedError
from pyweb.export.cover import LARGEST_BINDING, Cover, TooManyPlans
from pyweb.export.ranges import taken_sizes
from pyweb.export.regions import Region
from pyweb.export.sequences import Sequences
from pyweb.export.sketches import State, sketches_in
from pyweb.export.solver import Point, Unproved, find_point
from pyweb.export.space import Range, Space, Variable
from pyweb.export.tilings import add_tilings
from pyweb.export.unknowns import Unknowns, equal
from pyweb.export.walker import MOST_UNROLLED, Walker
from pyweb.ir import dims
from pyweb.ir.dims import Dim, Size
from pyweb.plan.schema import Plan

_CHEAP = 512  # elements that a trial may have, even if that is over twice the sample's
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
    variables, left_out = taken_sizes(space.variables, sizes, ends=ends, refusals=walker.refused)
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
        found_near = filter(None, (_some_point(region, wanted) for region in ends))
        points = [{key: point(size) for key, size in sizes.items()} for point in found_near]
        distances = [sum(abs(x[key] - near[key]) for key in near) for x in points]
        if points and (nearest := points[distances.index(min(distances))]) not in found:
            found.append(nearest)
    return found[:4]


def _some_point(region: Region, wanted: Mapping[int, int]) -> Point | None:
    with contextlib.suppress(Unproved):
        return find_point(region, wanted)
    return None
