"""Collects the symbolic sizes that a plan needs into its size program."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, cast

from pyweb.ir import dims, function
from pyweb.ir.dims import Atom, Dim, Size
from pyweb.plan.sizes import Guard, Line, Register, SizeProgram, Symbol, Term


class SizeWriter:
    def __init__(self) -> None:
        self._lines: dict[Line, Register] = {}
        self._registers: dict[Hashable, Register] = {}

    def register(self, size: Size) -> Register:
        """Returns the register that will hold a size."""
        if dims.key(size) not in self._registers:
            line = self._sum(size) if isinstance(size, Dim) else Line("constant", (int(size),))
            self._registers[dims.key(size)] = self._line(line)
        return self._registers[dims.key(size)]

    def registers(self, sizes: Sequence[Size]) -> tuple[Register, ...]:
        return tuple(map(self.register, sizes))

    def finish(
        self, symbols: Sequence[function.Symbol], guards: Iterable[dims.Guard]
    ) -> SizeProgram:
        checks = tuple(Guard(self.register(x.size), x.relation, x.required) for x in guards)
        return SizeProgram(tuple(Symbol(*x) for x in symbols), tuple(self._lines), checks)

    def _sum(self, size: Dim) -> Line:
        terms = (
            Term(int(coefficient), tuple(self._atom(size.scope.atoms[i]) for i in monomial))
            for monomial, coefficient in sorted(size.terms.items())
        )
        return Line("sum", terms=tuple(terms))

    def _atom(self, atom: Atom) -> Register:
        if atom.kind == "symbol":
            return self._line(Line("symbol", (int(atom.a),)))
        op = cast(Literal["div", "min", "max"], atom.kind)
        return self._line(Line(op, self.registers([atom.a, atom.b])))

    def _line(self, line: Line) -> Register:
        return self._lines.setdefault(line, len(self._lines))
