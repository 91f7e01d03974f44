"""A plan's sizes as a straight-line program over the axes of the inputs."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb.ir import dims
from pyweb.ir.dims import ATOMS, RELATIONS, Scope, Size

Register = int
# ("axis", position), ("div" | "min" | "max", a, b), or ("sum", (coefficient, factors), ...)
Line = tuple[Any, ...]


@dataclass(frozen=True)
class Tape:
    """Line i fills register i. A guard is a register and the relation that it must satisfy."""

    lines: tuple[Line, ...]
    guards: tuple[tuple[Register, str], ...]

    def run(self, axes: Sequence[int]) -> list[int] | None:
        """The registers, or None if the plan does not hold for these axes."""
        values: list[int] = []
        for kind, *args in self.lines:
            if kind == "sum":
                values.append(sum(c * math.prod([values[i] for i in at]) for c, at in args))
            elif kind == "axis":
                values.append(axes[args[0]])
            elif kind == "div" and not values[args[1]]:
                return None
            else:
                values.append(ATOMS[kind](values[args[0]], values[args[1]]))
        holds = all(RELATIONS[relation](values[register]) for register, relation in self.guards)
        return values if holds else None


class TapeWriter:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._lines: dict[Line, Register] = {}
        self._sizes: dict[Hashable, Register] = {}

    def register(self, size: Size) -> Register:
        if dims.key(size) not in self._sizes:
            terms = {(): size} if isinstance(size, int) else size.terms
            products = [(c, tuple(map(self._atom, monomial))) for monomial, c in terms.items()]
            self._sizes[dims.key(size)] = self._line("sum", *products)
        return self._sizes[dims.key(size)]

    def registers(self, sizes: Sequence[Size]) -> tuple[Register, ...]:
        return tuple(map(self.register, sizes))

    def _atom(self, index: int) -> Register:
        kind, a, b, *_ = self._scope.atoms[index]
        if kind == "axis":
            return self._line("axis", a)
        return self._line(kind, self.register(a), self.register(b))

    def _line(self, *line: Any) -> Register:
        return self._lines.setdefault(line, len(self._lines))

    def finish(self) -> Tape:
        """Call it last: every decision before it may have added a guard."""
        guards = tuple(
            (self.register(dim), relation) for dim, relation in self._scope.guards.values()
        )
        return Tape(tuple(self._lines), guards)
