"""Finds the plan that serves some values, among those of one name."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyweb.ir import dtypes
from pyweb.plan.schema import ArrayType, Plan, ValueType
from pyweb.runtime.arrays import leaves

MAX_PLANS = 128


class Match(NamedTuple):
    """A plan that is right for some values, with the sizes that they give and their arrays.

    `is_best` is false if the compiler would have chosen other tilings for them.
    """

    plan: Plan
    registers: list[int]
    arrays: dict[int, Any]
    is_best: bool


class _Entry:
    def __init__(self, plan: Plan, used: int) -> None:
        self.plan, self.used = plan, used
        types = tuple(plan.inputs.values())
        self._signature = _signature_of_type(types)
        self._numbers = [x.array for x in _array_types(types)]
        self._latest: tuple[list[int], list[int], bool] | None = None  # symbols, and what they gave

    def match(self, values: Mapping[str, Any]) -> Match | None:
        plan = self.plan
        inputs = [values[name] for name in plan.inputs]
        if _signature(inputs) != self._signature:
            return None
        arrays = dict(zip(self._numbers, leaves(inputs), strict=True))
        if any(dtypes.to_bytes(arrays[number]) != data for number, data in plan.pinned):
            return None
        try:
            symbols = [
                int(arrays[number].flat[position]) if is_element else arrays[number].shape[position]
                for number, is_element, position in plan.sizes.symbols
            ]
        except IndexError:
            return None
        latest = self._latest
        if latest is None or latest[0] != symbols:
            if (registers := plan.sizes.run(symbols)) is None:
                return None
            latest = self._latest = symbols, registers, plan.sizes.is_best_for(registers)
        return Match(plan, latest[1], arrays, is_best=latest[2])


def _signature(value: Any) -> Any:
    """Returns what guards do not cover: the nesting, and each array's type, rank and place."""
    if isinstance(value, list):
        return list(map(_signature, value))
    return None if value is None else (value.dtype, len(value.shape), isinstance(value, np.ndarray))


def _signature_of_type(kind: ValueType) -> Any:
    if isinstance(kind, tuple):
        return list(map(_signature_of_type, kind))
    return None if kind is None else (kind.dtype.numpy, kind.rank, kind.on_host)


def _array_types(kind: ValueType) -> Iterator[ArrayType]:
    if isinstance(kind, tuple):
        for item in kind:
            yield from _array_types(item)
    elif kind is not None:
        yield kind


class PlanCache:
    """Plans by a key, such as their name. Beyond its capacity it forgets the least recently used.

    `find` takes no lock, so a warm run never waits for planning. Calls of `add` must take turns.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity or MAX_PLANS
        self._entries: dict[Hashable, tuple[_Entry, ...]] = {}
        self._clock = itertools.count()

    def __iter__(self) -> Iterator[Plan]:
        return (entry.plan for entries in list(self._entries.values()) for entry in entries)

    def find(self, key: Hashable, values: Mapping[str, Any]) -> Match | None:
        """Returns the plan that is best for the values, or else any that is right for them."""
        right = None
        for entry in self._entries.get(key, ()):
            match = entry.match(values)
            if match and match.is_best:
                entry.used = next(self._clock)
                return match
            right = right or match
        return right

    def add(self, key: Hashable, plan: Plan) -> bool:
        """Adds a plan, and returns whether another was forgotten for it."""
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
