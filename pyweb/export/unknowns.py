"""The unknowns of a proof, and arithmetic on them that records no guard.

Sizes are `Dim`s, as in a trace, but none is ever compared with Python's operators.
"""

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from pyweb.ir import dims
from pyweb.ir.dims import MAX_SIZE, Atom, Dim, Relation, Scope, Size

_USUAL_COUNT = 32


class Condition(NamedTuple):
    size: Size
    relation: Relation

    @property
    def negated(self) -> "Condition":
        if self.relation == "nonnegative":
            return Condition(-self.size - 1, "nonnegative")
        return Condition(self.size, "zero" if self.relation == "nonzero" else "nonzero")


def at_most(a: Size, b: Size) -> Condition:
    return Condition(b - a, "nonnegative")


def equal(a: Size, b: Size) -> Condition:
    return Condition(a - b, "zero")


class Unknowns:
    """Makes unknowns, and takes sizes apart. An unknown is identified by the index of its atom."""

    def __init__(self) -> None:
        self._scope = Scope()
        self.atoms = self._scope.atoms
        self.wholes: dict[int, tuple[int, int]] = {}  # the arguments of each `part_of`
        self._named: dict[Hashable, Size] = {}
        self._atoms_in: dict[Hashable, frozenset[int]] = {}
        self._normal: dict[Hashable, tuple[Dim, int, int]] = {}
        self._factored: dict[Hashable, tuple[Dim, Size, Size] | None] = {}

    def new(self, low: int = 0, high: int = MAX_SIZE, *, usual: int = _USUAL_COUNT) -> Size:
        """Returns an unknown. A search for its value starts at `usual`."""
        if low == high:
            return low
        return self._scope.atom(Atom("symbol", len(self.atoms), 0, usual, low=low, high=high))

    def named(self, name: Hashable, low: int, high: int, *, usual: int = _USUAL_COUNT) -> Size:
        """Returns the same unknown whenever it is given the same name."""
        if name not in self._named:
            self._named[name] = self.new(low, high, usual=usual)
        return self._named[name]

    def part_of(self, index: int, divisor: int) -> Size:
        """Returns an unknown to stand for the quotient of another."""
        whole = self.atoms[index]
        part = self.named((index, divisor), whole.low // divisor, whole.high // divisor)
        self.wholes |= dict.fromkeys(self.within(part), (index, divisor))
        return part

    def product(self, *atoms: int) -> Dim:
        return self._scope.dim({atoms: 1})

    def as_ratio(self, index: int) -> tuple[Size, Size]:
        """Returns the dividend and the constant divisor of an atom, which may be 1."""
        atom = self.atoms[index]
        return (atom.a, atom.b) if atom.kind == "div" else (self.product(index), 1)

    def apply(self, kind: str, a: Size, b: Size) -> Size:
        """Returns a minimum, a maximum or a quotient. Guards exclude a division by zero."""
        if kind in ("min", "max"):
            return dims.minimum(a, b) if kind == "min" else dims.maximum(a, b)
        if isinstance(b, Dim):
            if (exact := dims.exact_div(a, b)) is not None:
                return exact
            most = max(map(abs, dims.bounds(a)))
            return self._scope.atom(Atom("quotient", a, b, 0, low=-most, high=most))
        if isinstance(a, int) or not b:
            return a // b if b else 0
        common = math.gcd(b, *(c for monomial, c in a.terms.items() if monomial))
        common = common if b > 0 else -common
        return (a // common) // (b // common)

    def atoms_in(self, size: Size) -> frozenset[int]:
        """Returns the atoms of a size, at any depth. An atom's index is above its operands'."""
        if isinstance(size, int):
            return frozenset()
        if size.key not in self._atoms_in:
            own = {index for monomial in size.terms for index in monomial}
            inner = (self.atoms_in(x) for i in own for x in (self.atoms[i].a, self.atoms[i].b))
            self._atoms_in[size.key] = frozenset(own.union(*inner))
        return self._atoms_in[size.key]

    def within(self, size: Size) -> frozenset[int]:
        """Returns the unknowns that a size depends on."""
        return frozenset(i for i in self.atoms_in(size) if self.atoms[i].kind == "symbol")

    def normal(self, size: Dim) -> tuple[Dim, int, int]:
        """Returns `base, scale, offset`. Sizes that differ in scale and offset have one base."""
        if size.key not in self._normal:
            terms = {monomial: c for monomial, c in size.terms.items() if monomial}
            scale = math.gcd(*terms.values()) * (1 if terms[max(terms)] > 0 else -1)
            base = self._scope.dim({monomial: c // scale for monomial, c in terms.items()})
            self._normal[size.key] = base, scale, size.terms.get((), 0)
        return self._normal[size.key]

    def factored(self, size: Dim) -> tuple[Dim, Size, Size] | None:
        """Returns a size as `atom * factor + rest`, if several of its terms share an atom."""
        if size.key not in self._factored:
            counts = Counter(index for monomial in size.terms for index in sorted(set(monomial)))
            ((index, count),) = counts.most_common(1)
            self._factored[size.key] = None
            if count > 1:
                atom = self.product(index)
                having = self._scope.dim({m: c for m, c in size.terms.items() if index in m})
                factor = dims.exact_div(having, atom)
                assert factor is not None
                self._factored[size.key] = atom, factor, size - having
        return self._factored[size.key]
