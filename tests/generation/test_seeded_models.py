"""Decoders with experts or recurrent layers, from onnxruntime-genai's builder."""

from itertools import islice

import numpy as np
import onnxruntime
import pytest

import pyweb
from tests.generation.seeded import HEAD, WORDS, seeded
from tests.graphs import FAMILIES, session_of

pytestmark = pytest.mark.models
PROMPT = np.random.default_rng(0).integers(3, WORDS, 21).tolist()
WINDOW = 16
MODELS = [
    ("gpt_oss", "int4"),
    ("lfm2_moe", "fp32"),
    ("lfm2_moe", "int4"),
    ("qwen3_5", "fp32"),
    ("qwen3_5_moe", "int4"),
]


@pytest.mark.parametrize("variants", FAMILIES)
@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_greedy_tokens_are_onnxruntimes_and_plans_settle(family, precision, variants):
    path = seeded(family, precision)
    wanted = list(islice(by_onnxruntime(path), 130))
    assert len(set(wanted)) > 5
    session = session_of(path, variants)
    tokens = pyweb.generate(session, PROMPT, max_tokens=len(wanted))
    assert list(islice(tokens, 4)) == wanted[:4]
    before = session.stats
    assert list(tokens) == wanted[4:]
    after, count = session.stats, len(wanted) - 4
    assert after.plans_built == before.plans_built
    assert after.programs_compiled == before.programs_compiled
    assert after.readbacks - before.readbacks == count
    assert after.host_nodes == ()
    for chunk in (8, 5, 7, 3, 6, 9, 11):
        assert list(pyweb.generate(session, PROMPT, max_tokens=3, chunk=chunk)) == wanted[:3]
    assert session.stats.plans_built <= 3


def by_onnxruntime(path):
    """Yields greedy tokens from the CPU provider, with every past in NumPy."""
    session = onnxruntime.InferenceSession(path)
    inputs = {x.name: x.shape for x in session.get_inputs()}
    outputs = [x.name for x in session.get_outputs()]
    sizes = {"batch_size": 1, "kv_cache_dim": HEAD, "past_sequence_length": 0}
    pasts = {
        name: np.zeros(
            [x if isinstance(x, int) else sizes.get(x, WINDOW) for x in shape], np.float32
        )
        for name, shape in inputs.items()
        if name.startswith("past")
    }
    tokens, total = PROMPT, len(PROMPT)
    while True:
        feeds = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, total), np.int64)}
        if "position_ids" in inputs:
            feeds["position_ids"] = np.tile(np.arange(total - len(tokens), total), (3, 1, 1))
        results = dict(zip(outputs, session.run(None, feeds | pasts), strict=True))
        pasts = {name: results["present." + name.split(".", 1)[1]] for name in pasts}
        tokens, total = [int(results["logits"][0, -1].argmax())], total + 1
        yield tokens[0]
