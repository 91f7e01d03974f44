"""States which sizes a model takes: as a range for each variable, and in phrases for the rest."""

from collections.abc import Callable, Mapping, Sequence

from pyweb.errors import Error, OutOfMemoryError
from pyweb.export.regions import Region
from pyweb.export.solver import may_have_points
from pyweb.export.space import Range, Variable
from pyweb.export.unknowns import Condition, at_most, equal
from pyweb.ir.dims import Size
from pyweb.ir.function import LeftOut

_LONGEST_STEP = 1024


def taken_sizes(
    variables: Sequence[Variable],
    sizes: Mapping[str, Size],
    *,
    ends: Sequence[Region],
    refusals: Sequence[tuple[Region, Error]],
) -> tuple[list[Variable], tuple[str, ...]]:
    """Returns the variables narrowed to accepted sizes, and the gaps that no range can express.

    `ends` are the regions in which a run may come to its end.
    """
    refused = [x for x in refusals if not isinstance(x[1], OutOfMemoryError)]
    if not refused:
        return list(variables), ()
    regions = [region for region, _ in refused]
    for region in regions:
        region.settle()
    narrowed = [
        x._replace(range=_narrowed(x.range, sizes[x.name], ends, regions)) for x in variables
    ]
    within = [at_most(sizes[x.name], x.range.highest) for x in narrowed]
    within += [at_most(x.range.low, sizes[x.name]) for x in narrowed]
    gaps = (x for region, x in refused if isinstance(x, LeftOut) and _meets([region], *within))
    phrases = list(map(str, gaps))
    for x in narrowed:
        if x.range.step == 1 and (phrase := _pattern(x.name, sizes[x.name], ends)):
            phrases.append(phrase)
    return narrowed, tuple(dict.fromkeys(phrases))


def _meets(regions: Sequence[Region], *conditions: Condition) -> bool:
    return any(may_have_points(region.where(*conditions)) for region in regions)


def _first(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Returns the least number at which a monotonic test holds. It is taken to hold at `high`."""
    step = 1
    while low < high:
        middle, step = min(low + step - 1, (low + high) // 2), step * 16
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def _next_taken(start: int, size: Size, ends: Sequence[Region]) -> int:
    """Returns the least size from `start` on at which a run may end. It does not look far."""
    above = at_most(start, size)
    return _first(start, start + _LONGEST_STEP, lambda x: _meets(ends, above, at_most(size, x)))


def _step_from(start: int, size: Size, ends: Sequence[Region]) -> int:
    """Returns the distance between the sizes that are taken from `start` on, or else 1."""
    step = _next_taken(start + 1, size, ends) - start
    is_between = at_most(start, size), Condition((size - start) % step, "nonzero")
    return 1 if not 1 < step <= _LONGEST_STEP or _meets(ends, *is_between) else step


def _pattern(name: str, size: Size, ends: Sequence[Region]) -> str | None:
    """Describes sizes that are taken in runs of one length, with gaps of one length between."""
    if isinstance(size, int):
        return None
    least = min(x.bounds(size)[0] for x in ends)
    middle = min((least + max(x.bounds(size)[1] for x in ends)) // 2, _LONGEST_STEP)
    gaps = (middle + 2**i for i in range(_LONGEST_STEP.bit_length() - 1))  # where to look for one
    gap = next((x for x in gaps if not _meets(ends, equal(size, x))), None)
    if gap is None or (start := _next_taken(gap, size, ends)) == gap + _LONGEST_STEP:
        return None
    stops = (x for x in range(start, start + _LONGEST_STEP) if not _meets(ends, equal(size, x)))
    stop = next(stops, start)
    length, period = stop - start, _next_taken(stop, size, ends) - start
    if not 0 < length < period < _LONGEST_STEP:
        return None
    in_a_gap = at_most(length, (size - start) % period)
    firsts = range(least + (start - least) % period, start + 1, period)
    first = next((x for x in firsts if not _meets(ends, at_most(x, size), in_a_gap)), None)
    if first is None:
        return None
    subject = f"{name} beyond {first}" if _meets(ends, at_most(size, first - 1)) else name
    if length == 1 and not first % period:
        return f"{subject} only in multiples of {period}"
    runs = (f"{x} to {x + length - 1}" if length > 1 else f"{x}" for x in (first, first + period))
    return f"{subject} only as {', '.join(runs)} and so on"


def _narrowed(within: Range, size: Size, ends: Sequence[Region], refused: list[Region]) -> Range:
    """Returns a range without the sizes at which no run succeeds, as far as a range can say."""
    if isinstance(size, int):
        return within
    least = min(x.bounds(size)[0] for x in ends)
    most = max(x.bounds(size)[1] for x in ends)
    low = _first(least, most, lambda x: _meets(ends, at_most(size, x)))
    step = _step_from(low, size, ends)
    # The range stays open if it is memory that ends it, and not a refusal.
    starts = sorted({start for x in refused if (start := x.bounds(size)[0]) > low})
    limit = next((x for x in starts if not _meets(ends, at_most(x, size))), None)
    return Range(low, within.high if limit is None else limit - 1, step)
