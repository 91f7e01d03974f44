"""The sampler sorts only a part of the vocabulary, and must draw what a whole sort would."""

import functools

import numpy as np
import pytest

from pyweb.generation.sampling import Sampler


def by_sorting(logits, *, temperature, top_k, top_p, draw):
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    totals = np.cumsum(np.exp((logits[order].astype(np.float64) - logits.max()) / temperature))
    totals = totals[: np.searchsorted(totals, top_p * totals[-1]) + 1]
    return order[np.searchsorted(totals, draw * totals[-1], "right")]


@pytest.mark.parametrize("kind", ["smooth", "ties", "banned", "equal", "float16"])
def test_a_seed_draws_the_token_that_sorting_gives(kind):
    random = np.random.default_rng(0)
    for seed in range(200):
        logits = (random.standard_normal(random.integers(1, 3000)) * 4).astype(np.float32)
        logits = {
            "smooth": logits,
            "ties": logits.round(),
            "banned": np.where(logits < np.median(logits), -np.inf, logits),
            "equal": logits * 0,
            "float16": logits.astype(np.float16),
        }[kind]
        options = {
            "temperature": random.choice([0.01, 0.7, 50]),
            "top_k": int(random.choice([0, 1, 40, 5000])),
            "top_p": random.choice([0.013, 0.91, 1]),
        }
        sampler = functools.partial(Sampler(**options), random=np.random.default_rng(seed))
        draw = np.random.default_rng(seed).random()
        assert sampler(logits) == by_sorting(logits, **options, draw=draw)
