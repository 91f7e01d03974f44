"""Finds a point of a region, or proves that it has none.

The search guesses a point. If a fact fails there, it tries to refute the region by linear
arithmetic, and otherwise splits it into cases: by a minimum's choice, by a remainder, or by halves.
"""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping

from pyweb.errors import UnsupportedError
from pyweb.export.regions import Fact, Region
from pyweb.export.unknowns import Condition, at_most, equal
from pyweb.ir import dims
from pyweb.ir.dims import Dim, Monomial, Size

_MOST_CASES = 600
_MOST_INEQUALITIES = 100
_MOST_RESIDUES = 64
_DISTANT = 2**22

_Terms = frozenset[tuple[Monomial, int]]
_Inequalities = dict[_Terms, int]  # terms + constant >= 0


class Unproved(UnsupportedError):
    """The coverage of some sizes could not be proved. It may be for smaller ranges."""


class Point:
    """A value for every unknown: the one within its bounds that is nearest to the `wanted` one."""

    def __init__(self, region: Region, wanted: Mapping[int, int]) -> None:
        self.region, self._wanted = region, wanted
        self._values: dict[Hashable, int] = {}

    def __call__(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size.key not in self._values:
            terms = size.terms.items()
            self._values[size.key] = sum(c * math.prod(map(self._atom, m)) for m, c in terms)
        return self._values[size.key]

    def satisfies(self, condition: Condition) -> bool:
        value = self(condition.size)
        if condition.relation == "nonnegative":
            return value >= 0
        return (value == 0) == (condition.relation == "zero")

    def broken_facts(self) -> list[Fact]:
        facts = self.region.facts.values()
        return [x for x in facts if not x.low <= self(x.size) <= x.high or self(x.size) in x.holes]

    def _wish(self, index: int) -> int:
        unknowns = self.region.unknowns
        if index in self._wanted or index not in unknowns.wholes:
            return self._wanted.get(index, unknowns.atoms[index].value)
        whole, divisor = unknowns.wholes[index]
        return self._wish(whole) // divisor

    def _atom(self, index: int) -> int:
        region, atom = self.region, self.region.unknowns.atoms[index]
        if index in region.solved:
            return self(region.solved[index])
        if atom.kind == "symbol":
            low, high = region.bounds(region.unknowns.product(index))
            return max(low, min(self._wish(index), high))
        a, b = self(atom.a), self(atom.b)
        return dims.ATOMS[atom.kind](a, b) if atom.kind in ("min", "max") else b and a // b


def find_point(region: Region, wanted: Mapping[int, int] | None = None) -> Point | None:
    """Returns a point near the wanted or the usual values, or None if there is none."""
    if region.is_empty:
        return None
    wanted, region = wanted or {}, region.where()
    if not (broken := (point := Point(region, wanted)).broken_facts()):
        return point
    # A contradiction among a few unknowns would be found anew in each case of the others.
    within = region.unknowns.within
    for some in sorted(dict.fromkeys(within(x.size) for x in broken), key=len)[:4]:
        part = region.where()
        part.facts = {key: x for key, x in region.facts.items() if within(x.size) <= some}
        with contextlib.suppress(Unproved):
            if len(part.facts) < len(region.facts) and not _search(part, wanted):
                return None
    return _search(region, wanted)


def farthest(point: Point) -> Point:
    """Returns the point that doubling each unknown in turn leads to, within the region."""
    region = point.region
    within = (region.unknowns.within(x.size) for x in region.facts.values())
    turns = sorted(frozenset[int]().union(*within) - region.solved.keys())
    wanted = {index: point(region.unknowns.product(index)) for index in turns}
    while turns:
        index = turns.pop(0)
        further = Point(region, wanted | {index: 2 * wanted[index]})
        size = further(region.unknowns.product(index))
        if size > wanted[index] and not further.broken_facts():
            point, wanted[index] = further, size
            turns.append(index)
    return point


def may_have_points(region: Region) -> bool:
    try:
        return find_point(region) is not None
    except Unproved:
        return True


def _search(whole: Region, wanted: Mapping[int, int]) -> Point | None:
    waiting = [whole]
    for _ in range(_MOST_CASES):
        if not waiting:
            return None
        (region := waiting.pop()).settle()
        if region.is_empty:
            continue
        if not (broken := (point := Point(region, wanted)).broken_facts()):
            return point
        fact = min(broken, key=lambda x: len(region.unknowns.atoms_in(x.size)))
        if not _is_contradictory(_inequalities(region, fact)):
            waiting += reversed([region.where(*case) for case in _cases(region, fact, point)])
    raise Unproved("the conditions on its sizes are too intricate")


def _cases(region: Region, fact: Fact, point: Point) -> list[list[Condition]]:
    """Returns cases that together are the region, in each of which a fact is easier to decide."""
    unknowns, size = region.unknowns, region.simplified(fact.size)
    if isinstance(size, int) or size is not fact.size:
        return [[]]  # to be settled further
    if (value := point(size)) in fact.holes:
        return [[at_most(value + 1, size)], [at_most(size, value - 1)]]
    atoms = [unknowns.atoms[index] for index in sorted(unknowns.atoms_in(size))]
    for atom in atoms:
        if atom.kind in ("min", "max"):
            return [[at_most(atom.a, atom.b)], [at_most(atom.b + 1, atom.a)]]
    uses = Counter(i for m in size.terms if m for i in unknowns.within(unknowns.product(*m)))
    for atom in atoms:
        if atom.kind == "div" and (cases := _residues(region, atom, uses)):
            return cases
    unknown = min(map(unknowns.product, sorted(uses)), key=lambda x: region.bounds(x)[1])
    (low, high), value = region.bounds(unknown), point(unknown)
    middle = min(high, max(value + 1, math.isqrt(max(value, 1) * max(high, 0))))
    middle = (value + high + 1) // 2 if high < 4 * abs(value) else middle
    parts = [(value, value), (value + 1, middle), (low, value - 1), (middle + 1, high)]
    return [[at_most(a, unknown), at_most(unknown, b)] for a, b in parts if a <= b]


def _residues(
    region: Region, quotient: dims.Atom, uses: Mapping[int, int]
) -> list[list[Condition]]:
    """Returns a case for each remainder of an unknown, if it is divided and also used otherwise."""
    unknowns, divisor = region.unknowns, dims.value(quotient.b)
    factor = next((x for x in range(2, _MOST_RESIDUES) if not divisor % x), None)
    assert isinstance(quotient.a, Dim)
    for monomial, coefficient in quotient.a.terms.items():
        for index in monomial:
            if factor and coefficient % factor and uses.get(index, 0) > 1:
                unknown, whole = unknowns.product(index), unknowns.part_of(index, factor)
                return [[equal(unknown, factor * whole + rest)] for rest in range(factor)]
    return []


def _inequalities(region: Region, about: Fact) -> Iterator[Size]:
    """Yields nonnegative sizes, from the facts related to `about` and from atoms' definitions."""
    unknowns = region.unknowns
    own = unknowns.atoms_in(about.size)
    near = [x for x in region.facts.values() if not own.isdisjoint(unknowns.atoms_in(x.size))]
    yield from (about.size - about.low, about.high - about.size)
    sizes = [y for x in near for y in _between(x.size, x.low, x.high)]
    sizes += [x.high - x.size for x in near if _DISTANT <= x.high < region.from_parts(x.size)[1]]
    sizes += _undivided(region, about.size)
    for index in sorted(own.union(*(unknowns.atoms_in(x.size) for x in near))):
        (kind, a, b, *_), result = unknowns.atoms[index], unknowns.product(index)
        if kind in ("min", "max"):
            sizes += [(x - result) * (1 if kind == "min" else -1) for x in (a, b)]
        elif kind != "symbol" and region.bounds(b)[0] > 0:
            sizes += [a - b * result, b * result + b - 1 - a]
    yield from sizes
    for monomial in {m: None for x in [about.size, *sizes] if isinstance(x, Dim) for m in x.terms}:
        if monomial:
            product = unknowns.product(*monomial)
            yield from _between(product, *region.bounds(product))


def _undivided(region: Region, size: Dim) -> Iterator[Size]:
    """Yields that a product of quotients is at most that of the exact ratios, as an area is."""
    unknowns = region.unknowns
    for monomial in size.terms:
        ratios = [unknowns.as_ratio(index) for index in monomial]
        if len(monomial) > 1 and all(region.bounds(a)[0] >= 0 for a, _ in ratios):
            dividend, divisor = map(dims.prod, zip(*ratios, strict=True))
            yield dividend - divisor * unknowns.product(*monomial)


def _between(size: Size, low: int, high: int) -> list[Size]:
    """Returns inequalities for a size's bounds. A distant one seldom helps, and is left out."""
    return [size - low] * (low > -_DISTANT) + [high - size] * (high < _DISTANT)


def _is_equation(row: _Terms, rows: _Inequalities) -> bool:
    return rows.get(frozenset((monomial, -c) for monomial, c in row)) == -rows[row]


def _is_contradictory(sizes: Iterator[Size]) -> bool:
    """Returns whether Fourier-Motzkin elimination refutes these. Each product is one variable."""
    rows: _Inequalities = {}

    def add(terms: Mapping[Monomial, int], constant: int) -> None:
        common = math.gcd(*terms.values()) or 1
        row = frozenset((monomial, c // common) for monomial, c in terms.items() if c)
        rows[row] = min(constant // common, rows.get(row, constant // common))

    for size in sizes:
        terms: dims.Terms = dict(size.terms) if isinstance(size, Dim) else {(): size}
        add(terms, terms.pop((), 0))
    while rows.pop(frozenset(), 0) >= 0:
        if not 0 < len(rows) <= _MOST_INEQUALITIES:
            return False
        signs = Counter((monomial, c > 0) for row in rows for monomial, c in row)
        # Substituting an equation first keeps what it says of remainders.
        equated = [(abs(c), m) for x in rows if _is_equation(x, rows) for m, c in x]
        _, gone = min(equated or [(signs[m, True] * signs[m, False], m) for m, _ in signs])
        having = [(dict(x), rows.pop(x)) for x in list(rows) if any(m == gone for m, _ in x)]
        lower, upper = ([x for x in having if (x[0][gone] > 0) == side] for side in (True, False))
        for (a, first), (b, second) in itertools.product(lower, upper):
            p, q = -b[gone], a[gone]
            add({m: p * a.get(m, 0) + q * b.get(m, 0) for m in a | b}, p * first + q * second)
    return True
