"""Boxes of a tensor's elements, and grids of them. A box is a range for each axis."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.primitives import Extents
from pyweb.ir.tensor import Tensor, make

Box = tuple[range, ...]
Join = Callable[[Sequence[Tensor], int], Tensor]
_T = TypeVar("_T")

_PANEL = 32  # tiles are whole panels of packed weights where they can be
_THIN = 16  # a thinner tile is mostly halo, so another axis is cut first


def changed(values: tuple[_T, ...], axis: int, value: _T) -> tuple[_T, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def shape_of(x: Tensor) -> Extents:
    return tuple(map(int, x.shape))


def all_of(x: Tensor) -> Box:
    return tuple(map(range, shape_of(x)))


def extents_of(box: Box) -> Extents:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def shifted(span: range, distance: int) -> range:
    return range(span.start + distance, span.stop + distance)


def cut(x: Tensor, box: Box) -> Tensor:
    """Returns a box of a tensor as a view."""
    if box == all_of(x):
        return x
    op = p.Slice(tuple(span.start for span in box), (1,) * x.rank)
    return make(op, [x], extents_of(box), x.dtype)


def cut_within(part: Tensor, held: Box, wanted: Box) -> Tensor:
    """Returns the box `wanted` of a tensor, given the `part` of it that covers the box `held`."""
    return cut(part, tuple(shifted(a, -b.start) for a, b in zip(wanted, held, strict=True)))


def spans(length: int, step: int, within: range | None = None) -> list[range]:
    """Cuts an axis into ranges of `step` elements, and returns those that overlap `within`."""
    within = range(length) if within is None else within
    starts = range(within.start - within.start % step, within.stop, step)
    return [range(start, min(start + step, length)) for start in starts]


class Grid(NamedTuple):
    """Divides a shape into tiles that are `steps` long, and shorter at the far ends."""

    shape: Extents
    steps: Extents

    @property
    def counts(self) -> Extents:
        return tuple(-(-size // step) for size, step in zip(self.shape, self.steps, strict=True))

    def tiles(self, within: Box | None = None) -> Iterator[Box]:
        """Yields every tile, or those that overlap a box."""
        within = tuple(map(range, self.shape)) if within is None else within
        return itertools.product(*map(spans, self.shape, self.steps, within))

    def assembled(
        self, box: Box, part_of: Callable[[Box], Tensor], join: Join = f.concat
    ) -> Tensor:
        """Returns a box joined from the tiles that it overlaps. `part_of` computes a whole tile."""

        def from_axis(tile: Box) -> Tensor:
            if (axis := len(tile)) == len(box):
                return cut_within(part_of(tile), tile, tuple(map(overlap, tile, box)))
            met = spans(self.shape[axis], self.steps[axis], box[axis])
            parts = [from_axis((*tile, span)) for span in met]
            return join(parts, axis) if len(parts) > 1 else parts[0]

        return from_axis(())


def fitted(
    grid: Grid,
    loads: Callable[[Grid], Sequence[float]],
    *,
    units: Mapping[int, int],
    batch: Collection[int] = (0,),
    spared: Collection[int] = (),
) -> Grid:
    """Refines a grid until all its loads are at most 1, or until it cannot be cut further.

    A load is the share of a binding that one buffer of a tile takes. The first that is too high is
    lowered first. `units` has the axes that may be cut, each with the multiple that it is cut at.
    Those in `batch` are cut first, and those in `spared` last. Otherwise tiles are strips where
    possible, which have few neighbours.
    """

    def preference(axis: int) -> tuple[bool, bool, bool, int]:
        step = grid.steps[axis]
        is_thick, is_cut = step > _THIN, step < grid.shape[axis]
        is_free = axis not in spared
        return is_free and axis in batch, is_free and is_thick, is_thick and is_cut, step

    while max(current := loads(grid)) > 1:
        for index, load in enumerate(current):
            if load <= 1:
                continue
            helpful = [
                axis
                for axis, unit in units.items()
                if grid.steps[axis] > unit and loads(_with(grid, axis, unit))[index] < load
            ]
            if helpful:
                axis = max(helpful, key=preference)
                grid = _with(grid, axis, _step(grid, axis, load=load, unit=units[axis]))
                break
        else:
            break
    return grid


def _with(grid: Grid, axis: int, step: int) -> Grid:
    return Grid(grid.shape, changed(grid.steps, axis, step))


def _step(grid: Grid, axis: int, *, load: float, unit: int) -> int:
    """Returns a shorter step that takes a load down to 1, and divides the axis evenly."""
    length, step = grid.shape[axis], grid.steps[axis]
    most = min(max(int(step / load), _THIN if step > _THIN else step // 2), step - 1)
    if most > 8 * math.lcm(unit, _PANEL):
        unit = math.lcm(unit, _PANEL)
    most = max(most - most % unit, unit)
    even = -(-length // -(-length // most))
    return even + -even % unit
