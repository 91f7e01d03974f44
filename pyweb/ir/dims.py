"""Symbolic dimensions.

A `Dim` is a polynomial with integer coefficients over atoms: the dynamic axes of the inputs, and
the quotients, minima and maxima that a polynomial cannot express. It also carries its value in the
run being traced. Arithmetic builds polynomials, in a normal form, so equal expressions look equal.

Anything that lets a value steer Python (`==`, `<`, `int()`, `range()`) records a guard in the
`Scope`, unless the expression's bounds already decide it. What was traced holds for every input
that passes the guards. To ask without recording a guard, use `same`, `divides` and `exact_div`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

Monomial = tuple[int, ...]  # indices into Scope.atoms, descending
Terms = dict[Monomial, int]
Size: TypeAlias = "int | Dim"
Shape: TypeAlias = "tuple[int | Dim, ...]"
Relation = Literal["zero", "nonzero", "nonnegative"]

MAX_SIZE = 2**31 - 1
RELATIONS: dict[str, Callable[[int], bool]] = {
    "zero": lambda value: value == 0,
    "nonzero": lambda value: value != 0,
    "nonnegative": lambda value: value >= 0,
}
ATOMS: dict[str, Callable[[int, int], int]] = {"div": operator.floordiv, "min": min, "max": max}


class Atom(NamedTuple):
    """`kind` is "axis", with the axis's position among all input axes in `a`, or one of ATOMS."""

    kind: str
    a: Size
    b: Size
    value: int
    low: int
    high: int


class Scope:
    """The atoms and guards of one trace."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: dict[Hashable, tuple[Dim, Relation]] = {}
        self._interned: dict[Hashable, int] = {}
        self._dims: dict[Hashable, Dim] = {}

    def dim(self, terms: Terms) -> Dim:
        """One object for each expression."""
        form = frozenset(terms.items())
        if form not in self._dims:
            self._dims[form] = Dim(terms, self, (len(self._dims),))
        return self._dims[form]

    def axis(self, position: int, value: int) -> Size:
        """A dynamic input axis. An empty one is made static, so that the others are at least 1."""
        symbol = self.atom(Atom("axis", position, 0, value, min(value, 1), MAX_SIZE))
        if value == 0:
            self.guard(symbol, "zero")
            return 0
        self.guard(self.dim({**symbol.terms, (): -1}), "nonnegative")
        return symbol

    def fixed(self, position: int, value: int) -> int:
        """A number among the inputs that is taken as it is, under a guard."""
        symbol = self.atom(Atom("axis", position, 0, value, value, value))
        self.guard(self.dim({**symbol.terms, (): -value}), "zero")
        return value

    def atom(self, atom: Atom) -> Dim:
        index = self._interned.setdefault((atom.kind, key(atom.a), key(atom.b)), len(self.atoms))
        if index == len(self.atoms):
            self.atoms.append(atom)
        return self.dim({(index,): 1})

    def guard(self, dim: Dim, relation: Relation) -> None:
        self.guards.setdefault((dim.key, relation), (dim, relation))


class Dim:
    """A size that differs between runs. Expressions that reduce to a constant become `int`."""

    def __init__(self, terms: Terms, scope: Scope, key: Hashable) -> None:
        self.terms = terms
        self.scope = scope
        self.key = key
        # Every layer of a model repeats the same arithmetic.
        self._sums: dict[Hashable, Size] = {}
        self._products: dict[Hashable, Size] = {}

    @cached_property
    def value(self) -> int:
        atoms = self.scope.atoms
        return sum(c * math.prod(atoms[i].value for i in m) for m, c in self.terms.items())

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms.items():
            ends = [coefficient]
            for index in monomial:
                atom = self.scope.atoms[index]
                corners = [end * side for end in ends for side in (atom.low, atom.high)]
                ends = [min(corners), max(corners)]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    def __repr__(self) -> str:
        return str(self.value)

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        if (which := key(other)) not in self._sums:
            terms = dict(self.terms)
            for monomial, coefficient in _terms(other).items():
                terms[monomial] = terms.get(monomial, 0) + coefficient
            self._sums[which] = _size(terms, self.scope)
        return self._sums[which]

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        if (which := key(other)) not in self._products:
            terms: Terms = {}
            for left, a in self.terms.items():
                for right, b in _terms(other).items():
                    monomial = tuple(sorted(left + right, reverse=True))
                    terms[monomial] = terms.get(monomial, 0) + a * b
            self._products[which] = _size(terms, self.scope)
        return self._products[which]

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __floordiv__(self, other: Size) -> Size:
        return _floor_div(self, other, self.scope)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_div(other, self, self.scope)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return _is_zero(self - other) if isinstance(other, int | Dim) else NotImplemented

    def __bool__(self) -> bool:
        return not _is_zero(self)

    def __ge__(self, other: Size) -> bool:
        return _is_nonnegative(self - other)

    def __le__(self, other: Size) -> bool:
        return _is_nonnegative(other - self)

    def __gt__(self, other: Size) -> bool:
        return _is_nonnegative(self - other - 1)

    def __lt__(self, other: Size) -> bool:
        return _is_nonnegative(other - self - 1)

    def __index__(self) -> int:
        _is_zero(self - self.value)
        return self.value

    __hash__ = None  # type: ignore[assignment]


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def _size(terms: Terms, scope: Scope) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return scope.dim(terms) if any(terms) else terms.get((), 0)


def _is_zero(size: Size) -> bool:
    if isinstance(size, Dim) and size.bounds[0] <= 0 <= size.bounds[1]:
        size.scope.guard(size, "zero" if size.value == 0 else "nonzero")
    return value(size) == 0


def _is_nonnegative(size: Size) -> bool:
    if isinstance(size, Dim) and size.bounds[0] < 0 <= size.bounds[1]:
        held = size if size.value >= 0 else -size - 1
        assert isinstance(held, Dim)
        size.scope.guard(held, "nonnegative")
    return value(size) >= 0


def _floor_div(a: Size, b: Size, scope: Scope) -> Size:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (quotient := exact_div(a, b)) is not None:
        return quotient
    if b < 0:
        a, b = -a, -b
    if isinstance(b, Dim):
        low, high = bounds(a)
        return scope.atom(Atom("div", a, b, value(a) // b.value, min(low, 0), max(high, 0)))
    whole = _size({m: c // b for m, c in _terms(a).items()}, scope)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole + rest // b
    shift = rest.terms.get((), 0)
    (monomial, coefficient), *others = (term for term in rest.terms.items() if term[0])
    inner = scope.atoms[monomial[0]]
    if not others and coefficient == len(monomial) == 1 and inner.kind == "div":
        # (x // p + s) // b is (x + s * p) // (p * b), which keeps a stack of strides one atom deep.
        return whole + (inner.a + shift * inner.b) // (inner.b * b)
    low, high = rest.bounds
    return whole + scope.atom(Atom("div", rest, b, rest.value // b, low // b, high // b))


def value(size: Size) -> int:
    """The size in the traced run, without a guard: for messages and harmless heuristics only."""
    return size.value if isinstance(size, Dim) else size


def bounds(size: Size) -> tuple[int, int]:
    return size.bounds if isinstance(size, Dim) else (size, size)


def key(size: Size) -> Hashable:
    return size.key if isinstance(size, Dim) else size


def same(a: Size, b: Size) -> bool:
    """Whether the two are one expression, and so equal in every run."""
    return a is b or not (isinstance(a, Dim) or isinstance(b, Dim) or a != b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def divides(factor: int, size: Size) -> bool:
    """Whether the size is a multiple of the factor in every run."""
    return all(coefficient % factor == 0 for coefficient in _terms(size).values())


def exact_div(a: Size, b: Size) -> Size | None:
    """a / b where that is a polynomial, by long division."""
    if isinstance(b, int):
        if not divides(b, a):
            return None
        if isinstance(a, int):
            return a // b
        return _size({m: c // b for m, c in a.terms.items()}, a.scope)
    lead = _leading(b.terms)
    quotient: Size = 0
    while not same(a, 0):
        terms = _terms(a)
        top = _leading(terms)
        if Counter(lead) - Counter(top) or terms[top] % b.terms[lead]:
            return None
        monomial = tuple(sorted((Counter(top) - Counter(lead)).elements(), reverse=True))
        step = _size({monomial: terms[top] // b.terms[lead]}, b.scope)
        quotient, a = quotient + step, a - step * b
    return quotient


def _leading(terms: Terms) -> Monomial:
    return max(terms, key=lambda monomial: (len(monomial), monomial))


def _extreme(kind: str, a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (kind == "max") else b
    scope = next(size.scope for size in (a, b) if isinstance(size, Dim))
    pick = ATOMS[kind]
    return scope.atom(Atom(kind, a, b, pick(value(a), value(b)), *map(pick, bounds(a), bounds(b))))


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def ceil_div(a: Size, b: Size) -> Size:
    """For a positive b."""
    return (a + b - 1) // b


def prod(sizes: Iterable[Size]) -> Size:
    product: Size = 1
    for size in sizes:
        product = product * size
    return product


def is_static(shape: Iterable[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in shape)
