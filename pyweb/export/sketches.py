"""A run's values without their data, for thousands of runs at once.

Each run is a row. A size is a `Column`: one number for all rows, or a vector with one for each.
A value is a `Sketch`, an `Open` sequence, a column, None, or a list or dict of values.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.inputs import OnDevice
from pyweb.plan.schema import ArrayType, ListType, Plan, ValueType
from pyweb.plan.sizes import Line

# Vectors are float64, in which products of sizes lose digits where int64 would wrap.
Column: TypeAlias = int | Array


@dataclass(frozen=True, eq=False)
class Sketch:
    """An array. On the host, its `elements` may be known, or its `content` be one for all rows."""

    dtype: DType
    shape: tuple[Column, ...]
    on_host: bool
    elements: tuple[Column, ...] | None = None
    content: Array | None = None

    @staticmethod
    def of(array: Array) -> "Sketch":
        return Sketch(dtypes.of(array.dtype), array.shape, on_host=True, content=array)

    @property
    def size(self) -> Column:
        return math.prod(self.shape)

    @property
    def is_known(self) -> bool:
        return self.elements is not None or self.content is not None

    def element(self, position: int) -> Column:
        """Returns a known element. It raises IndexError if there is none."""
        if self.content is not None:
            return int(self.content.flat[position])
        return (self.elements or ())[position]


@dataclass(frozen=True, eq=False)
class Open:
    """A sequence of `length` arrays, all taken to be like `item`."""

    length: Column
    item: Sketch


def mapped(value: Any, change: Callable[[Column], Column]) -> Any:
    """Returns a value with each of its columns changed, always in the same order."""
    match value:
        case Sketch(shape=shape, elements=elements):
            shape = tuple(map(change, shape))
            return replace(value, shape=shape, elements=elements and tuple(map(change, elements)))
        case Open(length, item):
            return Open(change(length), mapped(item, change))
        case list():
            return [mapped(item, change) for item in value]
        case dict():
            return {name: mapped(item, change) for name, item in value.items()}
    return None if value is None else change(value)


def columns(value: Any) -> list[Column]:
    found: list[Column] = []

    def collect(column: Column) -> Column:
        found.append(column)
        return column

    mapped(value, collect)
    return found


def with_columns(value: Any, new: Sequence[Column]) -> Any:
    remaining = iter(new)
    return mapped(value, lambda _: next(remaining))


def structure(value: Any) -> Hashable:
    """Returns all that there is to a value beside its columns."""
    match value:
        case Sketch(dtype, shape, on_host, elements, content):
            count = None if elements is None else len(elements)
            return dtype, len(shape), on_host, count, id(content)
        case Open():
            return "open", structure(value.item)
        case list():
            return tuple(map(structure, value))
        case dict():
            return tuple((name, structure(item)) for name, item in value.items())
    return value is None


def sketches_in(value: Any) -> Iterator[Sketch]:
    if isinstance(value, Sketch):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sketches_in(item)


def with_sketches(value: Any, new: Iterator[Sketch]) -> Any:
    """Returns a value with others in the places of `sketches_in`."""
    match value:
        case list():
            return [with_sketches(item, new) for item in value]
        case dict():
            return {name: with_sketches(item, new) for name, item in value.items()}
    return next(new) if isinstance(value, Sketch) else value


def at(column: Column, row: int) -> int:
    return column if isinstance(column, int) else int(column[row])


@dataclass(frozen=True)
class Rows:
    """Runs that have come to one place with values of one structure.

    `origins` tells which of the first rows each descends from. `frame` has what the callers of the
    current plan will need again.
    """

    origins: Array
    values: Any
    frame: Any = None

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, which: Array) -> "Rows":
        """Returns the rows that a mask or a vector of positions picks."""
        picked: dict[int, Column] = {}

        def pick(column: Column) -> Column:
            if isinstance(column, int):
                return column
            if id(column) not in picked:
                picked[id(column)] = column[which]
            return picked[id(column)]

        return Rows(self.origins[which], *mapped([self.values, self.frame], pick))

    def mask(self, condition: Any) -> Array:
        """Returns a condition on columns as a vector, even if it is the same for all rows."""
        return np.broadcast_to(condition, len(self))

    def distinct(self) -> "Rows":
        """Returns the first of all rows that are alike."""
        vectors = {id(x): x for x in columns([self.values, self.frame]) if not isinstance(x, int)}
        table = np.ascontiguousarray(np.stack([self.origins, *vectors.values()], axis=1))
        rows = table.view(f"V{table.itemsize * table.shape[1]}")
        return self[np.sort(np.unique(rows, return_index=True)[1])]


def merged(groups: Sequence[Rows]) -> list[Rows]:
    """Joins the groups of each structure, and leaves out empty ones."""
    alike: dict[Hashable, list[Rows]] = {}
    for rows in filter(len, groups):
        alike.setdefault(structure([rows.values, rows.frame]), []).append(rows)
    return [parts[0] if len(parts) == 1 else _joined(parts) for parts in alike.values()]


def _joined(parts: Sequence[Rows]) -> Rows:
    def join(*pieces: Column) -> Column:
        if all(isinstance(x, int) and x == pieces[0] for x in pieces):
            return pieces[0]
        spread = (np.broadcast_to(x, len(rows)) for x, rows in zip(pieces, parts, strict=True))
        return np.concatenate([np.asarray(x, np.float64) for x in spread])

    joined = list(map(join, *(columns([rows.values, rows.frame]) for rows in parts)))
    origins = np.concatenate([rows.origins for rows in parts])
    rows = Rows(origins, *with_columns([parts[0].values, parts[0].frame], joined))
    return rows[np.argsort(origins, kind="stable")].distinct()


def example(value: Any, row: int) -> Any:
    """Returns one row's value as the tracer takes it. Elements that are not known are ones."""
    match value:
        case list():
            return [example(item, row) for item in value]
        case dict():
            return {name: example(item, row) for name, item in value.items()}
        case Open():
            return [example(value.item, row)] * at(value.length, row)
        case Sketch(dtype, shape, on_host, elements, content):
            sizes = tuple(at(axis, row) for axis in shape)
            if not on_host:
                return OnDevice(dtype.numpy, sizes)
            if elements is not None:
                numbers = np.array([at(x, row) for x in elements], np.int64)
                return dtype.encode(numbers).reshape(sizes)
            if content is not None and content.shape == sizes:
                return content
            return np.broadcast_to(np.ones((), dtype.numpy), sizes)
    return None


def bind(plan: Plan, values: Mapping[str, Any]) -> dict[int, Any] | None:
    """Returns a plan's inputs by their numbers, or None if it takes values of other types."""
    arrays: dict[int, Any] = {}

    def fits(kind: ValueType, value: Any) -> bool:
        if isinstance(kind, ArrayType):
            arrays[kind.array] = value
            wanted = kind.dtype, kind.rank, kind.on_host
            is_array = isinstance(value, Sketch)
            return is_array and (value.dtype, len(value.shape), value.on_host) == wanted
        if isinstance(kind, ListType):
            arrays[kind.array] = value
            return isinstance(value, list | Open)
        if kind is None:
            return value is None
        return isinstance(value, list) and len(value) == len(kind) and all(map(fits, kind, value))

    return arrays if all(fits(x, values[name]) for name, x in plan.inputs.items()) else None


def length_of(sequence: list[Any] | Open) -> Column:
    return sequence.length if isinstance(sequence, Open) else len(sequence)


class Sizes:
    """A plan's size program on some rows. It computes a register when that is first asked for."""

    def __init__(self, plan: Plan, arrays: Mapping[int, Any]) -> None:
        self._plan, self._arrays = plan, arrays
        self._registers: dict[int, Any] = {}

    def __getitem__(self, register: int) -> Any:
        if register not in self._registers:
            with np.errstate(all="ignore"):
                self._registers[register] = self._compute(self._plan.sizes.lines[register])
        return self._registers[register]

    def holding(self, *, required: bool) -> Any:
        """Returns where all guards of one kind hold."""
        holds: Any = self._has_pinned() if required else True
        for guard in self._plan.sizes.guards:
            if guard.required == required:
                value = self[guard.register]
                if guard.relation == "nonzero":
                    holds = holds & ((value > 0) | (value < 0))
                else:
                    holds = holds & (value == 0 if guard.relation == "zero" else value >= 0)
                if holds is False:
                    break
        return holds

    def largest_buffer(self) -> Column:
        stages = self._plan.gpu_stages
        sizes = {size for x in stages for slot in x.slots for size in slot}
        sizes |= {size for x in stages for _, size in x.allocations}
        return functools.reduce(_maximum, (self[size] for size in sizes), 0)

    def _has_pinned(self) -> Any:
        holds: Any = True
        for number, content in self._plan.pinned:
            array = self._arrays[number]
            if array.content is not None:
                holds = holds & (dtypes.to_bytes(array.content) == content)
                continue
            wanted = np.frombuffer(content, array.dtype.numpy).tolist()
            holds = holds & (len(wanted) == len(array.elements or ()))
            for got, element in zip(array.elements or (), wanted, strict=False):
                holds = holds & (got == element)
        return holds

    def _compute(self, line: Line) -> Any:
        if line.op == "constant":
            return line.args[0]
        if line.op == "sum":
            return sum(c * math.prod(self[x] for x in factors) for c, factors in line.terms)
        try:
            if line.op == "symbol":
                number, is_element, position = self._plan.sizes.symbols[line.args[0]]
                array = self._arrays[number]
                if not isinstance(array, Sketch):
                    return length_of(array)
                return array.element(position) if is_element else array.shape[position]
            a, b = self[line.args[0]], self[line.args[1]]
            if line.op == "div":
                return a // b
        except (IndexError, ZeroDivisionError):
            return math.nan  # which fails every guard
        return -_maximum(-a, -b) if line.op == "min" else _maximum(a, b)


def _maximum(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else np.maximum(a * 1.0, b * 1.0)
