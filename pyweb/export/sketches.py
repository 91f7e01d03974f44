"""Describes the values of all runs at once: without data, and with sizes made of unknowns.

A value is a `Sketch`, an `Open` sequence, a size, None, or a list or dict of values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pyweb.export.regions import Region
from pyweb.export.unknowns import Unknowns
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import MAX_SIZE, Shape, Size
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.inputs import OnDevice
from pyweb.ir.tensor import SMALL

_MOST_APART = 8  # states that differ only in their sizes, beyond which they are merged


@dataclass(frozen=True, eq=False)
class Sketch:
    """An array's type and shape. On the host, it may have symbolic `elements` or fixed `content`.

    Otherwise its elements depend on data, and are unknowns that are named after its `label`.
    """

    dtype: DType
    shape: Shape
    on_host: bool
    elements: Shape | None = None
    content: Array | None = None
    label: Hashable = None

    @staticmethod
    def of(array: Array) -> Sketch:
        return Sketch(dtypes.of(array.dtype), array.shape, on_host=True, content=array)

    @property
    def size(self) -> Size:
        return dims.prod(self.shape)

    @property
    def is_known(self) -> bool:
        return self.elements is not None or self.content is not None

    def element(self, position: int, unknowns: Unknowns) -> Size:
        """Returns an integer element. One beyond the end, which guards exclude, is 0."""
        if self.content is not None:
            return int(self.content.flat[position]) if position < self.content.size else 0
        if self.elements is not None:
            return self.elements[position] if position < len(self.elements) else 0
        high = 1 if self.dtype is dtypes.BOOL else MAX_SIZE
        if self.label is None:
            return unknowns.new(0, high)
        return unknowns.named((self.label, position, high), 0, high)


@dataclass(frozen=True, eq=False)
class Open:
    """A sequence of `length` arrays, each of which is like one of `kinds`."""

    length: Size
    kinds: tuple[Sketch, ...]


class State(NamedTuple):
    """The runs that have reached the same point: their values, and the region of the unknowns."""

    region: Region
    values: Any


def mapped(value: Any, change: Callable[[Size], Size]) -> Any:
    """Returns a value with each of its sizes changed, always in the same order."""
    match value:
        case Sketch(shape=shape, elements=elements):
            shape = tuple(map(change, shape))
            return replace(value, shape=shape, elements=elements and tuple(map(change, elements)))
        case Open(length, kinds):
            return Open(change(length), kinds)
        case list():
            return [mapped(item, change) for item in value]
        case dict():
            return {name: mapped(item, change) for name, item in value.items()}
    return None if value is None else change(value)


def sizes_in(value: Any) -> list[Size]:
    found: list[Size] = []

    def collect(size: Size) -> Size:
        found.append(size)
        return size

    mapped(value, collect)
    return found


def with_sizes(value: Any, new: Sequence[Size]) -> Any:
    remaining = iter(new)
    return mapped(value, lambda _: next(remaining))


def structure(value: Any) -> Hashable:
    """Returns a key that describes a value, except for its sizes."""
    match value:
        case Sketch(dtype, shape, on_host, elements, content, label):
            count = None if elements is None else len(elements)
            return dtype, len(shape), on_host, count, id(content), label
        case Open():
            return frozenset(map(identity, value.kinds))
        case list():
            return tuple(map(structure, value))
        case dict():
            return tuple((name, structure(item)) for name, item in value.items())
    return value is None


def identity(value: Any) -> Hashable:
    return structure(value), tuple(map(dims.key, sizes_in(value)))


def sketches_in(value: Any) -> Iterator[Sketch]:
    if isinstance(value, Sketch):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sketches_in(item)


def labelled(value: Any, label: Hashable) -> Any:
    """Labels each data-dependent integer array by its path in a value. None removes the labels."""
    match value:
        case list():
            return [labelled(item, label and (label, i)) for i, item in enumerate(value)]
        case dict():
            return {name: labelled(item, label and (label, name)) for name, item in value.items()}
        case Sketch(on_host=True, is_known=False) if value.dtype.numpy.kind in "iub":
            return replace(value, label=label and (value.label or label))
    return value


def merged(states: Sequence[State]) -> list[State]:
    """Joins states that have the same values, and also those that are alike if they are many."""
    groups: dict[Hashable, dict[Hashable, State]] = {}
    for region, values in states:
        alike, key = groups.setdefault(structure(values), {}), identity(values)
        alike[key] = State(alike[key].region.hull(region) if key in alike else region, values)
    apart = [list(alike.values()) for alike in groups.values()]
    return [x for alike in apart for x in (alike if len(alike) <= _MOST_APART else [_one(alike)])]


def _one(states: Sequence[State]) -> State:
    """Returns a state that contains all, with a new unknown for each way in which sizes differ."""
    region = states[0].region
    for state in states[1:]:
        region = region.hull(state.region)
    common: dict[Hashable, Size] = {}
    sizes = []
    for column in zip(*(sizes_in(x.values) for x in states), strict=True):
        keys = tuple(map(dims.key, column))
        if keys not in common:
            ends = [end for x, y in zip(states, column, strict=True) for end in x.region.bounds(y)]
            is_one = len(set(keys)) == 1
            common[keys] = column[0] if is_one else region.unknowns.new(min(ends), max(ends))
        sizes.append(common[keys])
    return State(region, with_sizes(states[0].values, sizes))


def example(value: Any, at: Callable[[Size], int], unknowns: Unknowns) -> Any:
    """Returns a value at one point, as the tracer takes it. Irrelevant data is all ones."""
    match value:
        case list():
            return [example(item, at, unknowns) for item in value]
        case dict():
            return {name: example(item, at, unknowns) for name, item in value.items()}
        case Open():
            return [None] * at(value.length)
        case Sketch(dtype, shape, on_host, elements, content, label):
            sizes = tuple(map(at, shape))
            if not on_host:
                return OnDevice(dtype.numpy, sizes)
            if elements is not None or (label and at(value.size) <= SMALL):
                numbers = [at(value.element(i, unknowns)) for i in range(at(value.size))]
                return dtype.encode(np.array(numbers, np.int64)).reshape(sizes)
            if content is not None and content.shape == sizes:
                return content
            return np.broadcast_to(np.ones((), dtype.numpy), sizes)
    return None
