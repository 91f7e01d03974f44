"""Draws a token from logits on the host, as `library.sampling` does within a step."""

from dataclasses import dataclass

import numpy as np

from pyweb.errors import Error, InputError
from pyweb.ir.dtypes import Array

_BUCKETS = 1024
_NEGLIGIBLE = 64  # a token this far below the likeliest weighs e⁻⁶⁴ as much


def not_finite() -> Error:
    return Error("the logits are not finite.")


@dataclass(frozen=True)
class Sampler:
    """Samples a token from logits. A `top_k` of 0 keeps all tokens."""

    temperature: float
    top_k: int
    top_p: float

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < np.inf and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise InputError("temperature and top_k must be at least 0, and top_p within (0, 1].")

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    def __call__(self, logits: Array, uniform: float) -> int:
        """Draws among the fewest of the `top_k` likeliest tokens that together reach `top_p`."""
        if not np.isfinite(logits.max()):
            raise not_finite()
        if self.is_greedy:
            return int(logits.argmax())
        if not self.top_k and self.top_p == 1:  # in the order of the tokens
            totals = np.cumsum(
                np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
            )
            return int(np.searchsorted(totals, uniform * totals[-1], "right"))
        tokens = _likeliest(logits, self.top_k)
        ranking = _Ranking((logits.max() - logits[tokens].astype(np.float64)) / self.temperature)
        total = ranking.total
        if self.top_p < 1:
            _, total = ranking.first_to_reach(self.top_p * total)
        index, _ = ranking.first_to_reach(uniform * total)
        return int(tokens[index])


def _likeliest(logits: Array, count: int) -> Array:
    """Returns `count` tokens, or all for 0. Equal ones are in order, and the first are kept."""
    if not 0 < count < len(logits):
        return np.arange(len(logits))
    least = np.partition(logits, -count)[-count]
    above = np.flatnonzero(logits > least)
    return np.concatenate([above, np.flatnonzero(logits == least)[: count - len(above)]])


class _Ranking:
    """Weights e^-gap, from the heaviest down. Only the bucket that a search ends in is sorted."""

    def __init__(self, gaps: Array) -> None:
        self._gaps, self._weights = gaps, np.exp(-gaps)
        clipped = np.minimum(gaps, _NEGLIGIBLE)
        self._buckets = (clipped * (_BUCKETS / max(clipped.max(), 1e-300))).astype(np.intp)
        self._totals = np.cumsum(np.bincount(self._buckets, self._weights))
        self.total = float(self._totals[-1])

    def first_to_reach(self, weight: float) -> tuple[int, float]:
        """Returns the index at which the running total reaches `weight`, and that total."""
        bucket = np.searchsorted(self._totals, min(weight, self.total))
        members = np.flatnonzero(self._buckets == bucket)
        members = members[np.argsort(self._gaps[members], kind="stable")]
        totals = np.cumsum(self._weights[members]) + (self._totals[bucket - 1] if bucket else 0)
        index = min(int(np.searchsorted(totals, weight)), len(members) - 1)
        return int(members[index]), float(totals[index])
