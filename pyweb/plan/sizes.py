"""`SizeProgram`: all the sizes of a plan, as straight-line arithmetic on the inputs' axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

Register = int  # the number of the line that computes a size
Relation = Literal["zero", "nonzero", "nonnegative"]

_MOST_REMEMBERED = 16  # sets of symbols that change together


class Symbol(NamedTuple):
    """A number that is read from an array: the length of an axis, or one element."""

    array: int
    is_element: bool
    position: int


class Term(NamedTuple):
    coefficient: int
    factors: tuple[Register, ...]


class Line(NamedTuple):
    """One step of a size program. By `op`, its result is:

    - "constant": `args[0]` itself.
    - "symbol": the program's symbol number `args[0]`.
    - "div", "min", "max": that of the two registers in `args`. Division rounds down.
    - "sum": the sum of `terms`, each a coefficient times some registers.
    """

    op: Literal["constant", "symbol", "div", "min", "max", "sum"]
    args: tuple[int, ...] = ()
    terms: tuple[Term, ...] = ()

    @property
    def registers(self) -> list[Register]:
        """The registers that it reads."""
        if self.op in ("constant", "symbol"):
            return []
        return [*self.args, *(register for term in self.terms for register in term.factors)]

    def evaluate(self, values: Sequence[int], symbols: Sequence[int] | Mapping[int, int]) -> int:
        op, args, terms = self
        if op == "constant":
            return args[0]
        if op == "sum":
            total = 0
            for term, factors in terms:  # plain loops, which take a third of a comprehension's time
                for register in factors:
                    term *= values[register]
                total += term
            return total
        if op == "symbol":
            return symbols[args[0]]
        a, b = values[args[0]], values[args[1]]
        return a // b if op == "div" else min(a, b) if op == "min" else max(a, b)


class Guard(NamedTuple):
    """A condition on a register.

    The plan is wrong where a `required` guard fails. Where another fails it is still right, and a
    plan with another tiling would be faster.
    """

    register: Register
    relation: Relation
    required: bool

    def holds(self, registers: Sequence[int]) -> bool:
        value = registers[self.register]
        if self.relation == "nonnegative":
            return value >= 0
        return (value == 0) == (self.relation == "zero")


_Dependents = tuple[dict[Register, Line], list[Guard]]


@dataclass(frozen=True)
class SizeProgram:
    symbols: tuple[Symbol, ...]
    lines: tuple[Line, ...]
    guards: tuple[Guard, ...]

    def run(self, symbols: Sequence[int]) -> list[int] | None:
        """Returns the registers for these symbols, or None if a required guard fails."""
        values: list[int] = []
        try:
            for line in self.lines:
                values.append(line.evaluate(values, symbols))
        except ZeroDivisionError:
            return None
        return values if all(x.holds(values) for x in self.guards if x.required) else None

    def rerun(
        self, symbols: Sequence[int], *, earlier: Sequence[int], registers: Sequence[int]
    ) -> list[int] | None:
        """Returns `run(symbols)`, recomputing only what changed since the run on `earlier`."""
        changed = frozenset([i for i, x in enumerate(symbols) if x != earlier[i]])
        lines, guards = self._depending_on(changed)
        values = list(registers)
        try:
            for register, line in lines.items():
                values[register] = line.evaluate(values, symbols)
        except ZeroDivisionError:
            return None
        return values if all(x.holds(values) for x in guards if x.required) else None

    def _depending_on(self, symbols: frozenset[int]) -> _Dependents:
        """Returns the lines and the guards that depend on some symbols."""
        if found := self._remembered.get(symbols):
            return found
        lines: dict[Register, Line] = {}
        for register, line in enumerate(self.lines):
            is_source = line.op == "symbol" and line.args[0] in symbols
            if is_source or not lines.keys().isdisjoint(line.registers):
                lines[register] = line
        found = lines, [guard for guard in self.guards if guard.register in lines]
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[symbols] = found
        return found

    @cached_property
    def _remembered(self) -> dict[frozenset[int], _Dependents]:
        return {}

    def sweep(
        self,
        registers: Sequence[int],
        *,
        steps: Mapping[int, int],
        successors: Mapping[int, Register],
    ) -> Iterator[dict[Register, int]]:
        """Yields the registers that depend on some symbols, for each iteration of a loop.

        Between iterations, a symbol grows by its step, or takes the value of its `successors`
        register. It starts from `registers` as they are, and ends when a guard fails.
        """
        dependent, guards = self._depending_on(frozenset([*steps, *successors]))
        symbols = {x.args[0]: registers[at] for at, x in dependent.items() if x.op == "symbol"}
        values = list(registers)
        while True:
            try:
                for register, line in dependent.items():
                    values[register] = line.evaluate(values, symbols)
            except ZeroDivisionError:
                return
            if not all(guard.holds(values) for guard in guards):
                return
            yield {register: values[register] for register in dependent}
            symbols = {
                index: value + steps[index] if index in steps else values[successors[index]]
                for index, value in symbols.items()
            }

    def misses(self, registers: Sequence[int]) -> int:
        """Returns how many guards for speed fail: none, if the compiler would choose this plan."""
        return sum(not guard.holds(registers) for guard in self.guards if not guard.required)
