"""`Region`: a set of values of the unknowns, and what interval arithmetic can prove within it."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from pyweb.export.unknowns import Condition, Unknowns
from pyweb.ir import dims
from pyweb.ir.dims import Dim, Size

Interval = tuple[int, int]

_MOST_ROUNDS = 4  # of propagation, which may converge slowly


class Fact(NamedTuple):
    """A size lies from `low` to `high`, and is none of `holes`."""

    size: Dim
    low: int
    high: int
    holes: frozenset[int]


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _unscaled(low: int, high: int, scale: int) -> Interval:
    """Returns the integers whose product with `scale` lies from `low` to `high`."""
    low, high = (low, high) if scale > 0 else (high, low)
    return -(-low // scale), high // scale


class Region:
    """The points at which all `facts` hold, and each unknown in `solved` equals its size there.

    `is_empty` is true once a contradiction has been found. Otherwise it may still have no point.
    """

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.facts: dict[Hashable, Fact] = {}
        self.solved: dict[int, Size] = {}
        self.is_empty = False
        self._simplified: dict[Hashable, Size] = {}
        self._intervals: dict[Hashable, Interval] = {}

    def where(self, *conditions: Condition) -> Region:
        """Returns a copy, less the points at which a condition fails."""
        region = Region(self.unknowns)
        region.facts, region.solved = dict(self.facts), dict(self.solved)
        region.is_empty = self.is_empty
        for condition in conditions:
            region.add(condition)
        return region

    def hull(self, other: Region) -> Region:
        """Returns a region that contains both."""
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        stated: list[tuple[Size, Iterable[int]]] = []
        for region in (self, other):
            for index, size in region.solved.items():
                unknown = self.unknowns.product(index)
                stated += [(unknown - size, ()), (unknown, ())]
            stated += [(fact.size, fact.holes) for fact in region.facts.values()]
        hull = Region(self.unknowns)
        for size, holes in stated:
            ends = (*self.bounds(size), *other.bounds(size))
            shared = [x for x in holes if self._avoids(size, x) and other._avoids(size, x)]
            hull.limit(size, min(ends), max(ends), holes=shared)
        return hull

    # Questions.

    def bounds(self, size: Size) -> Interval:
        return self._interval(self.simplified(size))

    def implies(self, condition: Condition) -> bool:
        """Returns whether intervals alone show that a condition holds at every point."""
        size, relation = condition
        if relation == "nonzero":
            return self._avoids(size, 0)
        low, high = self.bounds(size)
        return low >= 0 and (relation == "nonnegative" or high <= 0)

    def simplified(self, size: Size) -> Size:
        """Returns a size without solved unknowns, and without the choices that the facts decide."""
        if isinstance(size, int):
            return size
        if size.key not in self._simplified:
            atoms = {i: self._simplified_atom(i) for monomial in size.terms for i in monomial}
            result: Size = size
            if any(x is not self.unknowns.product(i) for i, x in atoms.items()):
                result = sum(c * dims.prod(atoms[i] for i in m) for m, c in size.terms.items())
            self._simplified[size.key] = result
        return self._simplified[size.key]

    def _simplified_atom(self, index: int) -> Size:
        atom, own = self.unknowns.atoms[index], self.unknowns.product(index)
        if atom.kind == "symbol":
            return self.simplified(self.solved[index]) if index in self.solved else own
        if own.key in self._simplified:
            return self._simplified[own.key]
        a, b = self.simplified(atom.a), self.simplified(atom.b)
        result = own if a is atom.a and b is atom.b else self.unknowns.apply(atom.kind, a, b)
        if atom.kind in ("min", "max"):
            low, high = self._interval(a - b)
            if low >= 0 or high <= 0:
                result = a if (low >= 0) == (atom.kind == "max") else b
        elif (quotients := self._quotients(a, b))[0] == quotients[1]:
            result = quotients[0]
        elif isinstance(b, Dim) and (exact := self._exact_quotient(a, b)) is not None:
            result = exact
        self._simplified[own.key] = result
        return result

    def _exact_quotient(self, a: Size, b: Dim) -> Size | None:
        """Divides by way of an equation between two products, such as a reshape has checked."""
        for size, low, high, _ in self.facts.values():
            if low == high == 0 and len(size.terms) == 2:
                terms = [self.unknowns.product(*m) * c for m, c in size.terms.items()]
                for one, other in (terms, terms[::-1]):
                    factor = dims.exact_div(a, one)
                    if (
                        factor is not None
                        and (exact := dims.exact_div(-other * factor, b)) is not None
                    ):
                        return exact
        return None

    def _avoids(self, size: Size, value: int) -> bool:
        size = self.simplified(size)
        low, high = self._interval(size)
        if isinstance(size, int) or not low <= value <= high:
            return not low <= value <= high
        base, scale, offset = self.unknowns.normal(size)
        hole, remainder = divmod(value - offset, scale)
        return bool(remainder) or (base.key in self.facts and hole in self.facts[base.key].holes)

    def _interval(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        base, scale, offset = self.unknowns.normal(size)
        if base.key not in self._intervals:
            low, high = self.from_parts(base)
            if fact := self.facts.get(base.key):
                low, high = max(low, fact.low), min(high, fact.high)
            self._intervals[base.key] = low, high
        low, high = self._intervals[base.key][:: 1 if scale > 0 else -1]
        return low * scale + offset, high * scale + offset

    def from_parts(self, base: Dim) -> Interval:
        product = self.unknowns.product
        if factored := self.unknowns.factored(base):
            shared, factor, rest = map(self._interval, factored)
            parts = [_times(shared, factor), rest]
        elif len(base.terms) > 1:
            parts = [self._interval(product(*m) * c) for m, c in base.terms.items()]
        else:
            ((first, *others),) = base.terms
            if others:
                return _times(self._interval(product(first)), self._interval(product(*others)))
            return self._of_atom(self.unknowns.atoms[first])
        return sum(low for low, _ in parts), sum(high for _, high in parts)

    def _of_atom(self, atom: dims.Atom) -> Interval:
        if atom.kind == "symbol":
            return atom.low, atom.high
        if atom.kind not in ("min", "max"):
            return self._quotients(atom.a, atom.b)
        low, high = map(dims.ATOMS[atom.kind], self._interval(atom.a), self._interval(atom.b))
        return low, high

    def _quotients(self, a: Size, b: Size) -> Interval:
        dividends, divisors = self._interval(a), self._interval(b)
        if min(divisors) <= 0:
            most = max(map(abs, dividends))
            return -most, most
        corners = [x // y for x in dividends for y in divisors]
        return min(corners), max(corners)

    # Changes.

    def add(self, condition: Condition) -> None:
        size, relation = condition
        if relation == "nonzero":
            self.limit(size, holes=[0])
        else:
            self.limit(size, 0, 0 if relation == "zero" else None)

    def limit(
        self,
        size: Size,
        low: int | None = None,
        high: int | None = None,
        *,
        holes: Collection[int] = (),
    ) -> None:
        """Removes the points at which a size is beyond these ends, or is one of the holes."""
        size = self.simplified(size)
        least, most = self._interval(size)
        low = least if low is None else max(low, least)
        high = most if high is None else min(high, most)
        if isinstance(size, int) or self.is_empty:
            self.is_empty = self.is_empty or low > high or low in holes
            return
        base, scale, offset = self.unknowns.normal(size)
        low, high = _unscaled(low - offset, high - offset, scale)
        known = self.facts[base.key].holes if base.key in self.facts else frozenset()
        gaps = known | {(x - offset) // scale for x in holes if not (x - offset) % scale}
        while low in gaps:
            low += 1
        while high in gaps:
            high -= 1
        gaps = frozenset(x for x in gaps if low < x < high)
        if low > high:
            self.is_empty = True
        elif (low, high) != self._interval(base) or not gaps <= known:
            self.facts[base.key] = fact = Fact(base, low, high, gaps)
            self._forget()
            if low < high or not self._solve(base, low):
                self._propagate(fact)
                if low == high:
                    self._divide_exactly(base - low)

    def settle(self) -> None:
        """Adds each fact again, so that the facts that were added after it can tighten it."""
        for _ in range(_MOST_ROUNDS):
            before = {key: fact[1:] for key, fact in self.facts.items()}
            for key in before:
                if fact := self.facts.pop(key, None):
                    self._forget()
                    self.limit(fact.size, fact.low, fact.high, holes=fact.holes)
            if self.is_empty or before == {key: fact[1:] for key, fact in self.facts.items()}:
                return

    def _forget(self) -> None:
        self._simplified.clear()
        self._intervals.clear()

    def _solve(self, base: Dim, value: int) -> bool:
        """Solves `base = value` for its latest unknown that allows it. Returns whether one does."""
        for monomial, sign in sorted(base.terms.items(), reverse=True):
            index, unknown = monomial[0], self.unknowns.product(*monomial)
            if len(monomial) > 1 or abs(sign) > 1 or self.unknowns.atoms[index].kind != "symbol":
                continue
            solution = unknown - (base - value) * sign
            if index in self.unknowns.atoms_in(solution):  # then it may still fix a remainder
                assert isinstance(solution, Dim)
                _, scale, offset = self.unknowns.normal(solution)
                if (step := abs(scale)) == 1:
                    continue
                solution = step * self.unknowns.part_of(index, step) + offset % step
            low, high = self._interval(unknown)
            del self.facts[base.key]
            own = self.facts.pop(unknown.key, None)
            self.solved[index] = solution
            self._forget()
            self.limit(solution, low, high, holes=own.holes if own else ())
            self.limit(base, value, value)
            return True
        return False

    def _divide_exactly(self, zero: Size) -> None:
        """Finds that a product of quotients would be too small if any of them were rounded.

        A reshape into blocks says no more than `h * w = 16 * (h // 4) * (w // 4)`.
        """
        product = self.unknowns.product
        for monomial, coefficient in zero.terms.items() if isinstance(zero, Dim) else ():
            atoms, ratios = (
                list(map(product, monomial)),
                list(map(self.unknowns.as_ratio, monomial)),
            )
            if len(atoms) < 2 or min(self._interval(own)[0] for own in atoms) < 1:
                continue
            dividend, divisor = map(dims.prod, zip(*ratios, strict=True))
            others = zero - product(*monomial) * coefficient
            if dims.same(others * divisor + dividend * coefficient, 0):
                for own, (a, b) in zip(atoms, ratios, strict=True):
                    self.limit(a - own * b, 0, 0)

    def _propagate(self, fact: Fact) -> None:
        """Limits the parts of a size by what a fact says of the whole."""
        base, low, high, holes = fact
        factored = self.unknowns.factored(base)
        if factored and dims.same(factored[2], 0) and self._interval(factored[0])[0] > 0:
            least, most = min(low, 1) if low >= 0 else None, max(high, -1) if high <= 0 else None
            self.limit(factored[1], least, most, holes=holes & {0})  # it has the sign of the whole
        if len(base.terms) > 1:
            terms = [self.unknowns.product(*m) * c for m, c in base.terms.items()]
            ends = list(map(self._interval, terms))
            least, most = sum(x for x, _ in ends), sum(x for _, x in ends)
            for term, (start, end) in zip(terms, ends, strict=True):
                self.limit(term, low - (most - end), high - (least - start))
            return
        (monomial,) = base.terms
        if len(monomial) == 1:
            self._limit_operands(self.unknowns.atoms[monomial[0]], low, high)
            return
        ends = [self._interval(self.unknowns.product(index)) for index in monomial]
        if min(start for start, _ in ends) < 0:
            return
        for index in dict.fromkeys(monomial):
            others = [x for i, x in zip(monomial, ends, strict=True) if i != index]
            least, most = math.prod(x for x, _ in others), math.prod(x for _, x in others)
            first, last = -(-low // max(most, 1)), high // least if least else None
            if monomial.count(index) > 1:
                first, last = min(first, 1), last and math.isqrt(max(last, 0))
            self.limit(self.unknowns.product(index), first, last)

    def _limit_operands(self, atom: dims.Atom, low: int, high: int) -> None:
        if atom.kind == "div":
            divisor = dims.value(atom.b)
            self.limit(atom.a, low * divisor, (high + 1) * divisor - 1)
        for own, other in ((atom.a, atom.b), (atom.b, atom.a)):
            if atom.kind == "min":
                self.limit(own, low, high if self.bounds(other)[0] > high else None)
            elif atom.kind == "max":
                self.limit(own, low if self.bounds(other)[1] < low else None, high)
