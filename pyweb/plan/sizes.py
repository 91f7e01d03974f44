"""`SizeProgram`: all the sizes of a plan, as straight-line arithmetic on the inputs' axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Register = int  # the number of the line that computes a size
Relation = Literal["zero", "nonzero", "nonnegative"]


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


@dataclass(frozen=True)
class SizeProgram:
    symbols: tuple[Symbol, ...]
    lines: tuple[Line, ...]
    guards: tuple[Guard, ...]

    def run(self, symbols: Sequence[int]) -> list[int] | None:
        """Returns the registers for these values of the symbols, or None if the plan is wrong."""
        values: list[int] = []
        for op, args, terms in self.lines:
            if op == "constant":
                values.append(args[0])
            elif op == "sum":
                values.append(sum([c * math.prod([values[i] for i in at]) for c, at in terms]))
            elif op == "symbol":
                values.append(symbols[args[0]])
            elif op != "div":
                values.append((min if op == "min" else max)(values[args[0]], values[args[1]]))
            elif values[args[1]]:
                values.append(values[args[0]] // values[args[1]])
            else:
                return None
        return values if all(x.holds(values) for x in self.guards if x.required) else None

    def is_best_for(self, registers: Sequence[int]) -> bool:
        """Returns whether the compiler would have chosen this plan's tilings for these sizes."""
        return all(guard.holds(registers) for guard in self.guards if not guard.required)
