"""The real models beside onnxruntime's CPU provider. `make test-models` runs these."""

import numpy as np
import pytest
from pyweb.host.bench.models import MODELS, export, noise, tokens

from pyweb.diagnostics.explain import explain
from tests.graphs import FAMILIES, assert_close, kernels_of, ort, session_of

pytestmark = pytest.mark.models


def assert_right(session, path, feeds):
    assert_close(session.run(None, feeds), ort(path, feeds), 1e-4)


def assert_lean(session, largest_feeds):
    held = session.stats.gpu_bytes
    found = explain(session, largest_feeds)
    assert held <= 1.2 * (found.weight_bytes + found.live_bytes)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", MODELS)
def test_right_lean_and_wholly_on_the_gpu(name, family):
    path, feeds = MODELS[name].fetch(), MODELS[name].feeds()
    session = session_of(path, family)
    assert_right(session, path, feeds)
    assert (session.stats.host_nodes, session.stats.readbacks) == ((), 1)
    assert explain(session, feeds).weight_bytes <= 1.02 * path.stat().st_size
    assert_lean(session, feeds)


@pytest.mark.parametrize("family", FAMILIES)
def test_minilm_at_every_length_and_batch(family):
    path = MODELS["minilm"].fetch()
    session = session_of(path, family)
    session.run(None, tokens(1, 1))
    one = session.stats
    assert one.dispatches <= 80
    for length in range(1, 129):
        session.run(None, tokens(1, length))
    swept = session.stats
    assert swept.plans_built <= 6
    assert swept.programs_compiled <= 2 * one.programs_compiled
    for length in range(1, 129):
        session.run(None, tokens(1, length))
    again = session.stats
    assert (again.plans_built, again.programs_compiled) == (
        swept.plans_built,
        swept.programs_compiled,
    )
    assert_lean(session, tokens(1, 128))
    for batch in range(1, 9):
        for length in (1, 7, 128):
            feeds = tokens(batch, length)
            feeds["attention_mask"][1:, length // 2 + 1 :] = 0
            assert_right(session, path, feeds)
    assert session.stats.plans_built <= 12
    assert_lean(session, tokens(8, 128))


def test_wav2vec2_at_twenty_lengths():
    path = MODELS["wav2vec2"].fetch()
    session = session_of(path)
    for samples in np.linspace(4000, 64000, 20, dtype=int):
        assert_right(session, path, noise(1, samples))
    assert session.stats.plans_built <= 6
    assert_lean(session, noise(1, 64000))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_both_exporters_reach_the_fused_kernels(tmp_path, dynamo, attention):
    from transformers import AutoModel

    name, path = "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "model.onnx"
    feeds = tokens(2, 16)
    del feeds["token_type_ids"]
    feeds["attention_mask"][1, 9:] = 0
    model = AutoModel.from_pretrained(name, attn_implementation=attention)
    export(model, feeds, {0: "batch", 1: "length"}, path, dynamo)
    session = session_of(path, "software")
    assert_right(session, path, feeds)
    kernels = kernels_of(session, feeds)
    assert (kernels.count("attention/registers"), kernels.count("normalize/serial")) == (6, 13)
    assert len(kernels) <= 60
