"""Finds the plan that serves given inputs, among the plans of one name."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyweb.executor.arrays import DeviceArray
from pyweb.ir import dtypes
from pyweb.plan.schema import ArrayType, ListType, Plan, ValueType

MAX_PLANS = 128


class Match(NamedTuple):
    """A plan that accepts some inputs, with its registers and its numbered arrays for them.

    `misses` counts its guards for speed that fail for them.
    """

    plan: Plan
    registers: list[int]
    arrays: dict[int, Any]
    misses: int

    @property
    def is_best(self) -> bool:
        return not self.misses


class _Entry:
    def __init__(self, plan: Plan, used: int) -> None:
        self.plan, self.used = plan, used
        self._latest: tuple[list[int], list[int], int] | None = None  # symbols, registers, misses
        # Arrays are checked with no call for each: a decoder has a hundred, for every token.
        self._arrays = [
            (x.array, np.ndarray if x.on_host else DeviceArray, x.dtype.numpy, x.rank)
            for x in _array_types(tuple(plan.inputs.values()))
        ]
        self._plain = [(k, x.array) for k, x in plan.inputs.items() if isinstance(x, ArrayType)]
        self._others = {k: x for k, x in plan.inputs.items() if not isinstance(x, ArrayType)}

    def match(self, values: Mapping[str, Any]) -> Match | None:
        plan, shapes = self.plan, {}
        arrays = {number: values[name] for name, number in self._plain}
        if not all(_bind(kind, values[name], arrays) for name, kind in self._others.items()):
            return None
        for number, holder, dtype, rank in self._arrays:
            value = arrays[number]
            if not isinstance(value, holder) or value.dtype != dtype:
                return None
            shape = shapes[number] = arrays[number].shape
            if len(shape) != rank:
                return None
        if any(dtypes.to_bytes(arrays[number]) != data for number, data in plan.pinned):
            return None
        try:
            symbols = [
                shapes[number][at]
                if number in shapes and not is_element
                else _symbol(arrays[number], at, is_element=is_element)
                for number, is_element, at in plan.sizes.symbols
            ]
        except IndexError:
            return None
        latest = self._latest
        if latest is None or latest[0] != symbols:
            if latest is None:
                registers = plan.sizes.run(symbols)
            else:
                registers = plan.sizes.rerun(symbols, earlier=latest[0], registers=latest[1])
            if registers is None:
                return None
            latest = self._latest = symbols, registers, plan.sizes.misses(registers)
        return Match(plan, latest[1], arrays, misses=latest[2])


def _array_types(kind: ValueType) -> list[ArrayType]:
    """Returns the types of all arrays in a value, also of those in its sequences."""
    if isinstance(kind, tuple):
        return [x for item in kind for x in _array_types(item)]
    return [kind] if isinstance(kind, ArrayType) else []


def _bind(kind: ValueType, value: Any, arrays: dict[int, Any]) -> bool:
    """Adds a value's arrays to `arrays` by number. Returns whether it is nested like `kind`."""
    if isinstance(kind, ArrayType | ListType):
        arrays[kind.array] = value
        return isinstance(kind, ArrayType) or isinstance(value, list)
    if kind is None:
        return value is None
    is_as_long = isinstance(value, list) and len(value) == len(kind)
    return is_as_long and all(_bind(*pair, arrays) for pair in zip(kind, value, strict=True))


def _symbol(value: Any, index: int, *, is_element: bool) -> int:
    """Returns an element of an array, the size of one of its axes, or the length of a list."""
    if is_element:
        return int(value.flat[index])
    return len(value) if isinstance(value, list) else int(value.shape[index])


class PlanCache:
    """Holds plans by a key, such as their name, and evicts the least recently used.

    `find` takes no lock, so a warm run never waits for planning. Calls of `add` must not overlap.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity or MAX_PLANS
        self._entries: dict[Hashable, tuple[_Entry, ...]] = {}
        self._clock = itertools.count()

    @staticmethod
    def of(plans: Sequence[Plan]) -> "PlanCache":
        """Returns a cache for an executor without a planner. An earlier plan is preferred."""
        cache = PlanCache(capacity=len(plans))
        for plan in plans:
            cache._entries[plan.name, None] = (
                *cache._entries.get((plan.name, None), ()),
                _Entry(plan, 0),
            )
        return cache

    def __iter__(self) -> Iterator[Plan]:
        return (entry.plan for entries in list(self._entries.values()) for entry in entries)

    def find(self, key: Hashable, values: Mapping[str, Any]) -> Match | None:
        """Returns the first of the right plans that miss the fewest guards for speed."""
        nearest = None
        for entry in self._entries.get(key, ()):
            match = entry.match(values)
            if match and match.is_best:
                entry.used = next(self._clock)
                return match
            if match and (not nearest or match.misses < nearest.misses):
                nearest = match
        return nearest

    def add(self, key: Hashable, plan: Plan) -> bool:
        """Adds a plan, and returns whether another was evicted."""
        self._entries[key] = (_Entry(plan, next(self._clock)), *self._entries.get(key, ()))
        everything = [(key, entry) for key, entries in self._entries.items() for entry in entries]
        if len(everything) <= self._capacity:
            return False
        key, oldest = min(everything, key=lambda pair: pair[1].used)
        if others := tuple(entry for entry in self._entries[key] if entry is not oldest):
            self._entries[key] = others
        else:
            del self._entries[key]
        return True
