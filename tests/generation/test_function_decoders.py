"""A language model that is a Python function, with no ONNX: its steps, batches and export."""

import numpy as np
import pytest

import pyweb
from pyweb.frontend.decoder import CacheTensor, Layout
from pyweb.frontend.function_decoder import decoder_graph
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import constant
from tests.export.exporting import export
from tests.graphs import assert_close, noise

WORDS, WIDTH, CONTEXT, LONG_FROM = 50, 8, 40, 12
WEIGHTS = {
    "words": noise(WORDS, WIDTH),
    "short": noise(CONTEXT, WIDTH, seed=1),
    "long": noise(CONTEXT, WIDTH, seed=2),
    "head": noise(WIDTH, WORDS, seed=3),
}
LAYOUT = Layout(
    cache=(CacheTensor("keys", dtypes.FLOAT32, heads=1, width=WIDTH),),
    context=CONTEXT,
    long_from=LONG_FROM,
    padding="right",
)


def forward(step):
    w = {name: constant(x, name) for name, x in WEIGHTS.items()}
    positions = f.gather(w["long" if step.is_long else "short"], step.positions)
    x = (f.gather(w["words"], step.tokens) + positions).unsqueeze(1)
    keys = step.append("keys", x)
    scores = f.where(step.mask, f.matmul(x, keys.move(2, 3)) / 9, -np.inf)
    return f.matmul((x + f.matmul(f.softmax(scores, [3]), keys)).entry(1, 0), w["head"])


def logits_of(tokens):
    x = WEIGHTS["words"][tokens].astype(np.float64)
    x += WEIGHTS["long" if len(tokens) > LONG_FROM else "short"][: len(tokens)]
    weights = np.tril(np.exp(x @ x.T / 9))
    return (x + weights @ x / weights.sum(1, keepdims=True)) @ WEIGHTS["head"]


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


@pytest.fixture(scope="module")
def graph():
    return decoder_graph("tiny", forward, LAYOUT, WEIGHTS)


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_it_runs_and_generates_alone_and_in_a_batch(graph, device):
    session, prompts = pyweb.InferenceSession(graph, device=device), [[4, 9, 1], [7], [3] * 6]
    (logits,) = session.run(None, {"input_ids": [prompts[0]]})
    assert_close([logits], [logits_of(prompts[0])[None].astype(np.float32)])
    assert list(pyweb.generate(session, prompts[0], max_tokens=16)) == greedy(prompts[0], 16)
    before = session.stats.readbacks
    batch = pyweb.generate_batch(session, prompts, max_tokens=6)
    assert batch.collect() == [greedy(x, 6) for x in prompts]
    assert device == "cpu" or session.stats.readbacks - before == 3 + 5


def test_its_export_generates_and_draws_on_the_gpu(graph, tmp_path, bytes_read):
    stored = pyweb.InferenceSession(export(graph, tmp_path, sequence=(1, CONTEXT)))
    assert list(pyweb.generate(stored, [4, 9, 1], max_tokens=16)) == greedy([4, 9, 1], 16)
    options = {"temperature": 4, "top_k": 9, "seed": 2, "repetition_penalty": 2, "max_tokens": 8}
    wanted = list(pyweb.generate(pyweb.InferenceSession(graph, device="cpu"), [4, 9], **options))
    bytes_read.clear()
    assert list(pyweb.generate(stored, [4, 9], **options)) == wanted
    assert max(bytes_read[1:]) <= 16
