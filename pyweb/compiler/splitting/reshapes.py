"""Finds the box of a reshape's input that holds a box of its result.

The axes of the two shapes fall into groups of equal size. Within a group, both are one flat range
of elements, and the smallest box around such a range fixes the outer axes, takes a range of the
next, and all of the inner ones.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pyweb.compiler.splitting.grids import (
    Box,
    Grid,
    changed,
    cut,
    cut_within,
    extents_of,
    shifted,
    volume,
)
from pyweb.ir.primitives import Extents
from pyweb.ir.tensor import Tensor


class _Group(NamedTuple):
    """A run of input axes, and the run of result axes that holds the same elements."""

    old: slice
    new: slice


class Cover(NamedTuple):
    """Says how to get `box` of a reshape's result from the box `source` of its input.

    `around` is the smallest contiguous box of the result that contains `box`.
    """

    box: Box
    around: Box
    source: Box
    flat: Box  # for each group, the flat range of `around` within `source`
    flat_shape: Extents

    def from_source(self, part: Tensor) -> Tensor:
        """Returns the box of the result, from the box `source` of the input."""
        if volume(self.around) < volume(self.source):
            part = cut(part.reshape(*self.flat_shape), self.flat)
        return cut_within(part.reshape(*extents_of(self.around)), self.around, self.box)


def cover(old: Extents, new: Extents, box: Box) -> Cover:
    around: list[range] = []
    source: list[range] = []
    flat, flat_shape = [], []
    for group in _groups(old, new):
        own = _around(new[group.new], _flat(new[group.new], box[group.new]))
        elements = _flat(new[group.new], own)
        held = _around(old[group.old], elements)
        around += own
        source += held
        flat.append(shifted(elements, -_flat(old[group.old], held).start))
        flat_shape.append(volume(held))
    return Cover(box, tuple(around), tuple(source), flat=tuple(flat), flat_shape=tuple(flat_shape))


def halves(old: Extents, new: Extents, box: Box) -> tuple[int, list[Box]]:
    """Returns an axis, and a box cut in two along it so that the halves have smaller covers."""

    def source_of(group: _Group) -> Box:
        return _around(old[group.old], _flat(new[group.new], box[group.new]))

    def waste(group: _Group) -> tuple[float, int]:
        size = volume(source_of(group))
        return size / volume(box[group.new]), size

    group = max((x for x in _groups(old, new) if volume(box[x.new]) > 1), key=waste)
    axis = next(axis for axis in range(group.new.start, len(new)) if len(box[axis]) > 1)
    # Cut at the result's index that matches the middle of the source's outermost range.
    source = source_of(group)
    outer = next(index for index, span in enumerate(source) if len(span) > 1)
    upper = changed(source, outer, source[outer][len(source[outer]) // 2 :])
    stride = math.prod(new[axis + 1 : group.new.stop])
    middle, span = _flat(old[group.old], upper).start // stride % new[axis], box[axis]
    middle = min(max(middle, span.start + 1), span.stop - 1)
    return axis, [
        changed(box, axis, x) for x in (range(span.start, middle), range(middle, span.stop))
    ]


def reshaped_grid(grid: Grid, new: Extents) -> Grid:
    """Returns a grid of the result whose tiles are about those of the input."""
    steps = list(new)
    for group in _groups(grid.shape, new):
        count = math.prod(grid.counts[group.old])
        for axis in range(group.new.start, group.new.stop):
            steps[axis] = -(-new[axis] // count)
            count = -(-count // new[axis])
    return Grid(new, tuple(steps))


def _groups(old: Extents, new: Extents) -> Iterator[_Group]:
    i = j = 0
    while i < len(old) or j < len(new):
        first_old, first_new = i, j
        i, j = min(i + 1, len(old)), min(j + 1, len(new))
        while (a := math.prod(old[first_old:i])) != (b := math.prod(new[first_new:j])):
            i, j = (i + 1, j) if a < b else (i, j + 1)
        yield _Group(slice(first_old, i), slice(first_new, j))


def _flat(shape: Extents, box: Box) -> range:
    """Returns the flat range from a box's first element to its last."""
    first = last = 0
    for size, span in zip(shape, box, strict=True):
        first, last = first * size + span[0], last * size + span[-1]
    return range(first, last + 1)


def _around(shape: Extents, elements: range) -> Box:
    """Returns the smallest contiguous box that contains a flat range of elements."""
    box: list[range] = []
    for axis, size in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        first, last = (element // stride % size for element in (elements[0], elements[-1]))
        box.append(range(size) if volume(tuple(box)) > 1 else range(first, last + 1))
    return tuple(box)
