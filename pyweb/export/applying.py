"""`Applied`: evaluates a plan's sizes and guards on inputs whose sizes are unknowns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.export.cover import LARGEST_BINDING, Built
from pyweb.export.sketches import Open, Sketch
from pyweb.export.unknowns import Condition, Unknowns, at_most, equal
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Size
from pyweb.plan.schema import ArrayType, ListType, Plan, ValueType
from pyweb.plan.sizes import Guard, Line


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


def length_of(sequence: list[Any] | Open) -> Size:
    return sequence.length if isinstance(sequence, Open) else len(sequence)


class Applied:
    """A plan bound to symbolic inputs. Indexing it computes a register's size, on first use."""

    def __init__(self, built: Built, arrays: Mapping[int, Any], unknowns: Unknowns) -> None:
        self.built, self.plan, self.arrays = built, built.plan, arrays
        self._unknowns = unknowns
        self._registers: dict[int, Size] = {}

    def __getitem__(self, register: int) -> Size:
        if register not in self._registers:
            self._registers[register] = self._compute(self.plan.sizes.lines[register])
        return self._registers[register]

    @cached_property
    def read(self) -> list[Sketch]:
        """The inputs whose elements decide whether the plan holds."""
        numbers = [x.array for x in self.plan.sizes.symbols if x.is_element]
        return [self.arrays[x] for x in dict.fromkeys(numbers + [x for x, _ in self.plan.pinned])]

    @cached_property
    def as_in_sample(self) -> list[Condition]:
        """Conditions that each fed array in `read` has the sample's shape, as exports require."""
        fed = [(x.shape, x.content.shape) for x in self.read if x.content is not None]
        return [equal(a, b) for shapes in fed for a, b in zip(*shapes, strict=True)]

    @cached_property
    def traced(self) -> list[Condition]:
        """Conditions under which the model is traced alike, or fails one of its own checks."""
        guards = zip(self.plan.sizes.guards, self.built.function.guards, strict=False)
        own = [self._condition(x) for x, source in guards if x.required and not source.is_check]
        return [*own, *self._pinned()]

    @cached_property
    def in_memory(self) -> list[Condition]:
        """Conditions under which the best adapters can bind each of the plan's buffers."""
        stages = self.plan.gpu_stages
        sizes = {size for x in stages for slot in x.slots for size in slot}
        sizes |= {size for x in stages for _, size in x.allocations}
        return [at_most(self[size], LARGEST_BINDING) for size in sorted(sizes)]

    @cached_property
    def compiled(self) -> list[Condition]:
        """Conditions under which the kernels that the compiler has chosen are correct."""
        guards = self.plan.sizes.guards[len(self.built.function.guards) :]
        return [self._condition(x) for x in guards if x.required]

    @cached_property
    def best(self) -> list[Condition]:
        """Conditions under which the compiler would choose the same tilings."""
        return [self._condition(x) for x in self.plan.sizes.guards if not x.required]

    @property
    def pinned_sizes(self) -> list[Size]:
        guards = zip(self.plan.sizes.guards, self.built.function.guards, strict=False)
        return [self[x.register] for x, source in guards if source.is_pin]

    def _condition(self, guard: Guard) -> Condition:
        return Condition(self[guard.register], guard.relation)

    def _pinned(self) -> Iterator[Condition]:
        for number, content in self.plan.pinned:
            array = self.arrays[number]
            if array.content is not None:
                yield equal(int(dtypes.to_bytes(array.content) == content), 1)
                continue
            if not array.is_known and array.dtype is not dtypes.BOOL:
                raise UnsupportedError(
                    f"{self.plan.pins[-1].node} takes a shape from values that the model computes"
                    " from its data, and needs a plan for each."
                )
            for position, wanted in enumerate(np.frombuffer(content, array.dtype.numpy).tolist()):
                yield equal(array.element(position, self._unknowns), int(wanted))

    def _compute(self, line: Line) -> Size:
        if line.op == "constant":
            return line.args[0]
        if line.op == "sum":
            return sum(c * dims.prod(self[x] for x in factors) for c, factors in line.terms)
        if line.op != "symbol":
            return self._unknowns.apply(line.op, self[line.args[0]], self[line.args[1]])
        number, is_element, position = self.plan.sizes.symbols[line.args[0]]
        array = self.arrays[number]
        if not isinstance(array, Sketch):
            return length_of(array)
        return array.element(position, self._unknowns) if is_element else array.shape[position]
