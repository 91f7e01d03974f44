"""A sampler sorts only a part of the vocabulary, and must draw what a whole sort would."""

import numpy as np
import pytest

import pyweb
from pyweb.frontend.graph import FunctionGraph, Signature, ValueInfo
from pyweb.generation.sampling import Sampler
from pyweb.ir import dtypes
from pyweb.library import sampling


def by_sorting(logits, *, temperature, top_k, top_p, draw):
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    order = np.sort(order) if (top_k, top_p) == (0, 1) else order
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
        draw = np.random.default_rng(seed).random()
        assert Sampler(**options)(logits, draw) == by_sorting(logits, **options, draw=draw)


@pytest.mark.parametrize("count", [0, 64])
def test_a_step_draws_the_token_that_sorting_gives(count):
    def draw(logits, settings):
        temperature, k, p, uniform = (settings.narrow(1, i, 1) for i in range(4))
        if not count:
            return [sampling.draw_among_all(logits, temperature=temperature, uniform=uniform)]
        options = {"temperature": temperature, "k": k, "p": p, "uniform": uniform}
        return [sampling.draw_among_likeliest(logits, count, **options)]

    random, rows = np.random.default_rng(0), 120
    logits = (random.standard_normal((rows, 5003)) * 4).astype(np.float32)
    logits[::3] = logits[::3].round()
    logits[::4, random.random(5003) < 0.99] = -np.inf
    logits[-3, 7], logits[-2, 5002], logits[-1] = np.nan, np.inf, -np.inf
    choices = [0.01, 0.7, 50], [2, 40, 64] if count else [0], [0.013, 0.91, 1] if count else [1]
    settings = np.float32([*(random.choice(x, rows) for x in choices), random.random(rows)]).T
    settings[:8, 3] = [0, 1] * 4
    feeds = {"logits": logits, "settings": settings}
    inputs = tuple(ValueInfo(name, dtypes.FLOAT32, x.shape) for name, x in feeds.items())
    signature = Signature(inputs=inputs, outputs=(ValueInfo("tokens"),))
    graph = FunctionGraph(name="draw", signature=signature, function=draw)
    tokens = pyweb.InferenceSession(graph, device="webgpu").run(None, feeds)[0].ravel()
    assert tokens[-3:].tolist() == [sampling.NO_TOKEN] * 3
    assert np.isfinite(logits[range(8), tokens[:8]]).all()
    for row in range(8, rows - 3):
        temperature, k, p, uniform = map(float, settings[row])
        options = {"temperature": temperature, "top_k": int(k), "top_p": p}
        near = [by_sorting(logits[row], **options, draw=uniform + x) for x in (-1e-6, 1e-6)]
        assert tokens[row] in near
