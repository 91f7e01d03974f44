"""Finds the plans that serve a whole space of inputs, and which part of it the model takes."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyweb.errors import Error, InputError, UnsupportedError
from pyweb.export.cover import Cover, TooManyPlans
from pyweb.export.grid import Range, ordered, points_in, roots_of
from pyweb.export.sketches import Rows, Sizes, bind
from pyweb.export.space import Space, Variable
from pyweb.export.walker import Walker
from pyweb.ir.dtypes import Array
from pyweb.plan.schema import Plan

_MOST_ROUNDS = 4
_USUAL_COUNTS = Range(0, 1024)


@dataclass(frozen=True, kw_only=True)
class Explored:
    """`valid` has the points that the model takes: the sample, and then from small to large.

    `variables` are narrowed to those points. `fixed` has the inputs whose content must be as in the
    sample. `usual` are the plans that a typical run goes through.
    """

    space: Space
    valid: Array
    variables: tuple[Variable, ...]
    fixed: Mapping[str, Any]
    plans: Collection[Plan]
    usual: Collection[Plan]


def explore(name: str, space: Space, new_walker: Callable[..., Walker]) -> Explored:
    """Builds the plans for the entry of a name. A fed integer varies too, if that fixes no plan."""
    try:
        explored = _explore(name, space, new_walker)
    except TooManyPlans as error:
        names = [x.name for x in space.variables]
        advice = f" Give a short range for one of {names}." if names else ""
        raise UnsupportedError(f"{error}.{advice}") from None
    cover: Cover = new_walker().cover
    for scalar in (x for x in space.scalars("iu") if x in explored.fixed):
        wider = explored.space.varying(scalar, Range(min(int(space.contents[scalar].item()), 0)))
        before, cover.allows_pins = copy.copy(cover.built), False
        try:
            explored = _explore(name, wider, new_walker)
        except UnsupportedError:
            cover.built = before
        finally:
            cover.allows_pins = True
    return explored


def _explore(name: str, space: Space, new_walker: Callable[..., Walker]) -> Explored:
    ranges = [x.range for x in space.variables]
    sample = np.array([[x.sample for x in space.variables]], np.float64)
    bases, roots, first_plan = sample, set[int](), None
    for _ in range(_MOST_ROUNDS):
        points = points_in(ranges, samples=bases, roots=roots)
        if first_plan:
            points = ordered(
                np.concatenate([points, _agreeing(space, points, first_plan)]), first=bases
            )
        walker = new_walker(roots=roots)
        ends = walker.call(name, Rows(np.arange(len(points)), space.values(points)))
        is_valid = np.zeros(len(points), bool)
        for origins in [rows.origins for rows in ends] + [list(walker.undecided)] * bool(ends):
            is_valid[origins] = True
        found = roots_of(x.plan for x in walker.cover.built)
        if is_valid.any() and not is_valid[: len(bases)].any():
            bases = np.concatenate([sample, [_typical(points[is_valid])]])
        elif not (ranges or walker.undecided) or (found <= roots and first_plan):
            break
        roots |= found
        first_plan = next((x for x in walker.used if x.name == name and not x.pins), None)
        first_plan = first_plan or next(iter(walker.used), None)
    if not is_valid.any():
        raise _refusal(walker.cover)
    valid = points[is_valid]
    usual = new_walker(counts=_USUAL_COUNTS)
    usual.call(name, Rows(np.arange(1), space.values(valid[:1])))
    is_refused = ~is_valid
    is_refused[list(walker.too_large)] = False
    return Explored(
        space=space,
        valid=valid,
        variables=tuple(
            x._replace(
                range=_narrowed(x.range, points[:, axis], is_valid, is_refused, roots=roots),
                sample=int(valid[0, axis]),
            )
            for axis, x in enumerate(space.variables)
        ),
        fixed={name: x for name, x in space.contents.items() if id(x) in walker.read},
        plans=walker.used | usual.used,
        usual=usual.used,
    )


def _typical(points: Array) -> Array:
    """Returns a small one of some ordered points, but not the very smallest."""
    point: Array = points[min(len(points) // 2, 512)]
    return point


def _refusal(cover: Cover) -> Error:
    refusals = (x.refusal for x in cover.built if x.refusal)
    return next(refusals, InputError("the model takes no size within the ranges."))


def _agreeing(space: Space, points: Array, plan: Plan) -> Array:
    """Returns the points, changed to satisfy a plan's equations between axes.

    Axes of different names may have to be equal, or one the sum of others, which few points are by
    chance. Each equation is solved for its last variable, by one step of Newton's method.
    """

    def residual(register: int, at: Array) -> Array:
        arrays = bind(plan, space.values(at))
        return np.broadcast_to(Sizes(plan, arrays)[register] if arrays else 0, len(at))

    for guard in (x for x in plan.sizes.guards if x.relation == "zero"):
        error = residual(guard.register, points)
        for axis in reversed(range(points.shape[1] if error.any() else 0)):
            step = np.eye(points.shape[1])[axis]
            slope = residual(guard.register, points + step) - error
            if slope.any():
                points = points - np.outer(error // np.where(slope, slope, np.inf), step)
                break
    is_within = np.isfinite(points).all(axis=1)
    for sizes, x in zip(points.T, space.variables, strict=True):
        is_within &= (sizes >= x.range.low) & (sizes <= (x.range.high or np.inf))
    within: Array = points[is_within]
    return within


def _narrowed(
    within: Range, sizes: Array, is_valid: Array, is_refused: Array, *, roots: Collection[int]
) -> Range:
    """Returns a range without the ends at which the model refused every point."""
    low, high = int(sizes[is_valid].min()), int(sizes[is_valid].max())
    is_limit = {high, high + 1} & set(roots) and is_refused[sizes == high + 1][:1].any()
    is_least = (sizes == low - 1).any()
    return Range(low if is_least else within.low, high if is_limit else within.high)
