"""`Invariant`: generalizes a loop's carried values, so that they cover many iterations."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from pyweb.export.sketches import State, sizes_in, with_sizes
from pyweb.export.unknowns import equal
from pyweb.ir import dims
from pyweb.ir.dims import MAX_SIZE, Size


@dataclass(frozen=True)
class Invariant:
    """A loop's values, with an unknown for each size that differs by iteration.

    `varying` has the keys of those unknowns.
    """

    values: Any
    varying: frozenset[Hashable] = frozenset()

    def widened(self, state: State) -> "Invariant | None":
        """Returns an invariant that contains a state too, or None if this one does.

        Sizes that have always been equal share an unknown. Its bounds are few, so widening ends.
        """
        region, sizes = state.region, []
        unknowns: dict[tuple[Hashable, Hashable], Size] = {}
        is_contained = True
        for old, new in zip(sizes_in(self.values), sizes_in(state.values), strict=True):
            is_varying = dims.key(old) in self.varying
            if not is_varying and region.implies(equal(old, new)):
                sizes.append(old)
                continue
            pair = dims.key(old), dims.key(region.simplified(new))
            if pair not in unknowns:
                before = dims.bounds(old) if is_varying else region.bounds(old)
                least = min(before[0], region.bounds(new)[0])
                low = min(least, 1) if least >= 0 else -MAX_SIZE
                is_contained = is_contained and is_varying and low == before[0]
                unknowns[pair] = region.unknowns.new(low)
            sizes.append(unknowns[pair])
        if is_contained and len(unknowns) == len(self.varying):
            return None
        varying = frozenset(map(dims.key, unknowns.values()))
        return Invariant(with_sizes(self.values, sizes), varying)
