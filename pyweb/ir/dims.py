"""Symbolic dimensions.

A `Dim` is a polynomial with integer coefficients over atoms: the dynamic axes of the inputs, and
the quotients, minima and maxima that a polynomial cannot express. It also carries its value in the
run being traced. Arithmetic builds polynomials, in a normal form, so equal expressions look equal.

Anything that lets a value steer Python (`==`, `<`, `int()`, `range()`) records a guard, unless the
expression's bounds already decide it. What was traced holds for every input that passes the guards.
To ask without recording a guard, use `same`, `divides` and `exact_div`. To ask a question whose
answer affects only speed, use `at_most_for_speed`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

from pyweb.ir.origins import current_origin

T = TypeVar("T")
Monomial = tuple[int, ...]  # indices into Scope.atoms, descending
Terms = dict[Monomial, int]
Size: TypeAlias = "int | Dim"
Shape: TypeAlias = "tuple[int | Dim, ...]"
Relation = Literal["zero", "nonzero", "nonnegative"]

MAX_SIZE = 2**31 - 1
_NOMINAL_AXIS = 1024
_ANY_VALUE = 67
ATOMS: dict[str, Callable[[int, int], int]] = {"div": operator.floordiv, "min": min, "max": max}


class Atom(NamedTuple):
    """A factor of a monomial, with its value in the traced run and its bounds in all runs.

    `kind` is "symbol", with the symbol's position in `a`, or one of ATOMS applied to `a` and `b`.
    """

    kind: str
    a: Size
    b: Size
    value: int
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Guard:
    """A condition on the inputs: `size` is zero, nonzero or nonnegative.

    Correctness depends on a `required` guard. Any other guard only affects speed.
    """

    size: Dim
    relation: Relation
    required: bool
    is_pin: bool  # whether it fixes a size at one value, because Python needed the number
    origin: int | None
    is_check: bool = False  # whether the trace would have failed, had it not held


Guards = dict[Hashable, Guard]

# Comparison operators take no extra argument, so they record their guards in a context variable,
# which is local to one thread or task.
_guards: ContextVar[Guards] = ContextVar("guards")


@contextmanager
def recording(inherited: Iterable[Guard] = ()) -> Iterator[Guards]:
    """Collects the guards of all comparisons within the block, after the inherited ones."""
    guards: Guards = {(guard.size.key, guard.relation): guard for guard in inherited}
    token = _guards.set(guards)
    try:
        yield guards
    finally:
        _guards.reset(token)


def _record(
    size: Size,
    relation: Relation,
    *,
    required: bool = True,
    is_pin: bool = False,
    is_check: bool = False,
) -> None:
    assert isinstance(size, Dim)
    guards = _guards.get()
    earlier = guards.get((size.key, relation))
    if earlier is None or (required and not earlier.required):
        guards[size.key, relation] = Guard(
            size,
            relation,
            required=required,
            is_pin=is_pin,
            origin=current_origin(),
            is_check=is_check,
        )


class Scope:
    """The symbols of one function. It interns expressions, so that equal ones are one object."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self._interned: dict[Hashable, int] = {}
        self._dims: dict[Hashable, Dim] = {}

    def dim(self, terms: Terms) -> Dim:
        form = frozenset(terms.items())
        if form not in self._dims:
            self._dims[form] = Dim(terms, self, key=(len(self._dims),))
        return self._dims[form]

    def symbol(self, position: int, value: int) -> Size:
        """Returns a size that stands for any number from 1 to MAX_SIZE.

        A value outside that range is fixed instead, so no symbolic axis is ever empty.
        """
        if not 1 <= value <= MAX_SIZE:
            return self.fixed(position, value)
        symbol = self.atom(Atom("symbol", position, 0, value=value, low=1, high=MAX_SIZE))
        _record(symbol - 1, "nonnegative")
        _record(MAX_SIZE - symbol, "nonnegative")
        return symbol

    def fixed(self, position: int, value: int) -> int:
        """Returns the value itself, and guards that the symbol has it."""
        symbol = self.atom(Atom("symbol", position, 0, value=value, low=value, high=value))
        _record(symbol - value, "zero")
        return value

    def hypothetical(self) -> Dim:
        """Returns a symbol that no input has. Nothing in a function may depend on it."""
        position = -1 - len(self.atoms)
        return self.atom(Atom("symbol", position, 0, value=_ANY_VALUE, low=1, high=MAX_SIZE))

    def atom(self, atom: Atom) -> Dim:
        index = self._interned.setdefault((atom.kind, key(atom.a), key(atom.b)), len(self.atoms))
        if index == len(self.atoms):
            self.atoms.append(atom)
        return self.dim({(index,): 1})


class Dim:
    """A size that differs between runs. Expressions that reduce to a constant become `int`."""

    def __init__(self, terms: Terms, scope: Scope, key: Hashable) -> None:
        self.terms = terms
        self.scope = scope
        self.key = key
        # These cache results, since every layer of a model repeats the same arithmetic.
        self._sums: dict[Hashable, Size] = {}
        self._products: dict[Hashable, Size] = {}

    @cached_property
    def value(self) -> int:
        atoms = self.scope.atoms
        return sum(c * math.prod(atoms[i].value for i in m) for m, c in self.terms.items())

    @cached_property
    def nominal(self) -> int:
        atoms = self.scope.atoms
        return sum(c * math.prod(_nominal(atoms[i]) for i in m) for m, c in self.terms.items())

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
            return _with_number(operator.add, self, other)
        if (which := key(other)) not in self._sums:
            terms = dict(self.terms)
            for monomial, coefficient in _terms(other).items():
                terms[monomial] = terms.get(monomial, 0) + coefficient
            self._sums[which] = _size(terms, self.scope)
        return self._sums[which]

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _with_number(operator.mul, self, other)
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
        if not isinstance(other, int | Dim):
            return _with_number(operator.sub, self, other)
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __floordiv__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _with_number(operator.floordiv, self, other)
        return _floor_div(self, other, self.scope)

    def __rfloordiv__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return other // int(self)
        return _floor_div(other, self, self.scope)

    def __mod__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _with_number(operator.mod, self, other)
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return _with_number(operator.truediv, self, other)

    def __rtruediv__(self, other: float) -> float:
        return other / int(self)

    def __pow__(self, other: Any) -> Any:
        if isinstance(other, Dim | int) and other >= 0:
            return prod([self] * int(other))
        return _with_number(operator.pow, self, other)

    def __rpow__(self, other: float) -> Any:
        return other ** int(self)

    def sqrt(self) -> float:
        """Returns the square root. `numpy.sqrt` calls this method on an object."""
        return math.sqrt(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Dim):
            return cast(bool, _with_number(operator.eq, self, other))
        return _is_zero(self - other)

    def __bool__(self) -> bool:
        return not _is_zero(self)

    def __ge__(self, other: Size) -> bool:
        if not isinstance(other, int | Dim):
            return _with_number(operator.ge, self, other)
        return _is_nonnegative(self - other)

    def __le__(self, other: Size) -> bool:
        if not isinstance(other, int | Dim):
            return _with_number(operator.le, self, other)
        return _is_nonnegative(other - self)

    def __gt__(self, other: Size) -> bool:
        if not isinstance(other, int | Dim):
            return _with_number(operator.gt, self, other)
        return _is_nonnegative(self - other - 1)

    def __lt__(self, other: Size) -> bool:
        if not isinstance(other, int | Dim):
            return _with_number(operator.lt, self, other)
        return _is_nonnegative(other - self - 1)

    def __index__(self) -> int:
        if self.bounds[0] != self.bounds[1]:
            _record(self - self.value, "zero", is_pin=True)
        return self.value

    __hash__ = None  # type: ignore[assignment]


def _with_number(function: Callable[[Any, Any], T], size: Dim, other: object) -> T:
    """Computes what a polynomial cannot express, such as `0.5 * n`, by fixing the size's value.

    An operand that is no number, such as a tensor, gets to apply its own reflected operator.
    """
    if not isinstance(other, Real | Dim):
        return cast(T, NotImplemented)
    if isinstance(other, Integral) and function not in (operator.truediv, operator.pow):
        return function(size, int(other))  # one of NumPy's integers
    return function(int(size), int(other) if isinstance(other, Integral | Dim) else other)


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def _size(terms: Terms, scope: Scope) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return scope.dim(terms) if any(terms) else terms.get((), 0)


def _nominal(atom: Atom) -> int:
    if atom.kind == "symbol":
        return _NOMINAL_AXIS
    return ATOMS[atom.kind](nominal(atom.a), nominal(atom.b) or 1)


def _is_zero(size: Size) -> bool:
    if isinstance(size, Dim) and size.bounds[0] <= 0 <= size.bounds[1]:
        _record(size, "zero" if size.value == 0 else "nonzero")
    return value(size) == 0


def _is_nonnegative(size: Size, *, required: bool = True) -> bool:
    if isinstance(size, Dim) and size.bounds[0] < 0 <= size.bounds[1]:
        _record(size if size.value >= 0 else -size - 1, "nonnegative", required=required)
    return value(size) >= 0


def at_most_for_speed(size: Size, limit: Size) -> bool:
    """Returns `size <= limit`, for a caller whose result is right with either answer."""
    return _is_nonnegative(limit - size, required=False)


def fits(size: Size, limit: Size) -> bool:
    """Returns `size <= limit`, for a caller whose way with larger sizes is right for all."""
    return at_most_for_speed(size, limit) and size <= limit


def check(size: Size, relation: Literal["zero", "nonnegative"]) -> None:
    """Guards a condition that holds in this run, and without which a run would fail."""
    if isinstance(size, Dim) and (relation == "zero" or size.bounds[0] < 0):
        _record(size, relation, is_check=True)


def is_known_equal(a: Size, b: Size) -> bool:
    """Returns whether two sizes are one expression, or a guard has already said so."""
    return same(a, b) or any((key(x), "zero") in _guards.get() for x in (a - b, b - a))


def _floor_div(a: Size, b: Size, scope: Scope) -> Size:
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (quotient := exact_div(a, b)) is not None:
        return quotient
    if b < 0:
        a, b = -a, -b
    if isinstance(b, Dim):
        low, high = bounds(a)
        traced = value(a) // b.value
        return scope.atom(Atom("div", a, b, value=traced, low=min(low, 0), high=max(high, 0)))
    # A small negative coefficient stays in the dividend, where what is known of that still applies.
    whole = _size({m: c // b for m, c in _terms(a).items() if not (m and -b < c < 0)}, scope)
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
    atom = Atom("div", rest, b, value=rest.value // b, low=low // b, high=high // b)
    return whole + scope.atom(atom)


def value(size: Size) -> int:
    """Returns the size in the traced run, without a guard. Nothing in a plan may depend on it."""
    return size.value if isinstance(size, Dim) else size


def nominal(size: Size) -> int:
    """Returns the size if every symbol were large.

    Heuristics order sizes by it, so that a plan is the same whichever input it was traced with.
    """
    return size.nominal if isinstance(size, Dim) else size


def bounds(size: Size) -> tuple[int, int]:
    """Returns the least and the greatest value that the size can have."""
    return size.bounds if isinstance(size, Dim) else (size, size)


def key(size: Size) -> Hashable:
    """Returns a hashable identity of the expression.

    A `Dim` has no hash, since its `==` records a guard.
    """
    return size.key if isinstance(size, Dim) else size


def same(a: Size, b: Size) -> bool:
    """Returns whether the two are one expression, and so equal in every run."""
    return a is b or not (isinstance(a, Dim) or isinstance(b, Dim) or a != b)


def depends_on(size: Size, symbol: Dim) -> bool:
    """Returns whether a symbol occurs in a size, at any depth."""
    if isinstance(size, int):
        return False
    ((wanted,),) = symbol.terms
    later = {index for monomial in size.terms for index in monomial if index >= wanted}
    operands = (x for index in later for x in size.scope.atoms[index][1:3])
    return wanted in later or any(depends_on(x, symbol) for x in operands)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def divides(factor: int, size: Size) -> bool:
    """Returns whether the size is a multiple of the factor in every run."""
    return all(coefficient % factor == 0 for coefficient in _terms(size).values())


def exact_div(a: Size, b: Size) -> Size | None:
    """Returns a / b if that is a polynomial, by long division, and otherwise None."""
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
    low, high = map(pick, bounds(a), bounds(b))
    return scope.atom(Atom(kind, a, b, value=pick(value(a), value(b)), low=low, high=high))


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def ceil_div(a: Size, b: Size) -> Size:
    """Returns a / b rounded up. `b` must be positive."""
    return (a + b - 1) // b


def count_reached(size: Size, *, first: int, ratio: int) -> Size:
    """Returns how many terms of a geometric series are at most `size`, without a guard.

    It is a logarithm that a size program can compute, as for a kernel's number of passes.
    """
    count: Size = 0
    while first <= min(bounds(size)[1], MAX_SIZE):
        count, first = count + minimum(size // first, 1), first * ratio
    return count


def prod(sizes: Iterable[Size]) -> Size:
    product: Size = 1
    for size in sizes:
        product = product * size
    return product


def is_static(shape: Iterable[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in shape)
