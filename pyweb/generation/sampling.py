"""Draws a token from logits."""

from dataclasses import dataclass

import numpy as np

from pyweb.errors import Error, InputError
from pyweb.ir.dtypes import Array


@dataclass(frozen=True)
class Sampler:
    """A `top_k` of 0 keeps all tokens."""

    temperature: float
    top_k: int
    top_p: float
    random: np.random.Generator

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < np.inf and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise InputError("temperature and top_k must be at least 0, and top_p within (0, 1].")

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    def __call__(self, logits: Array) -> int:
        """Draws among the fewest of the `top_k` likeliest tokens that together reach `top_p`."""
        if not np.isfinite(logits.max()):
            raise Error("the logits are not finite. Try the option pyweb.float32_activations.")
        order = np.argsort(-logits, kind="stable")[: self.top_k or None]
        scaled = (logits[order].astype(np.float64) - logits.max()) / self.temperature
        totals = np.cumsum(np.exp(scaled))
        totals = totals[: np.searchsorted(totals, self.top_p * totals[-1]) + 1]
        return int(order[np.searchsorted(totals, self.random.random() * totals[-1], "right")])
