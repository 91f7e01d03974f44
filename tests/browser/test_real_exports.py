"""Exports of real models in Chromium beside the desktop, at sizes that were no sample."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from pyweb.host.bench.language import PROMPT, SMOLLM, built
from pyweb.host.bench.models import MODELS, noise, tokens
from pyweb.host.conformance.runners import RUN_EXPORTS
from pyweb.host.serve import serving

import pyweb
from pyweb.api.cases import decode, encode
from tests.export.exporting import export
from tests.graphs import assert_close, ints, session_of
from tests.installing import ROOT

pytestmark = pytest.mark.models
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def phonemes(length):
    ids = np.zeros((1, length), np.int64)  # Piper puts a blank between phonemes
    ids[0, ::2] = np.random.default_rng(length).integers(14, 60, length // 2 + 1)
    return {"input": ids, "input_lengths": ints(length), "scales": np.float32([0, 1, 0])}


# The sample, and then the runs.
FEEDS = {
    "minilm": lambda: [tokens(1, 128), tokens(1, 3), tokens(3, 37), tokens(1, 301)],
    "mobilenet-v2": lambda: [noise(n, 3, 224, 224) for n in (1, 3, 2)],
    "wav2vec2": lambda: [noise(*shape) for shape in [(1, 32000), (1, 413), (2, 7001)]],
    "piper": lambda: [phonemes(length) for length in (41, 3, 13, 27)],
}


def run_in_page(browser, folder, runs):
    """Runs the export in `folder/0` with the conformance command's script."""
    shutil.copy(ROOT / "host/conformance/page.js", folder)
    feeds = [{name: encode(x) for name, x in feeds.items()} for feeds in runs]
    (folder / "request.json").write_text(json.dumps([{"feeds": feeds}]))
    with serving(folder) as site, closing(browser.new_page()) as page:
        page.goto(f"{site}0/model.json")
        (answer,) = json.loads(page.evaluate(RUN_EXPORTS, [site]))
    assert "error" not in answer
    return decode(answer["outputs"])


@pytest.mark.parametrize("name", FEEDS)
def test_a_model_matches_the_desktop(browser, tmp_path, name):
    path = hf_hub_download(*VOICE) if name == "piper" else MODELS[name].fetch()
    sample, *runs = FEEDS[name]()
    export(path, tmp_path / "0", sample)
    results = run_in_page(browser, tmp_path, runs)
    with session_of(path) as session:
        for got, feeds in zip(results, runs, strict=True):
            assert_close(got, session.run(None, feeds), 1e-3 if name == "piper" else 1e-4)


def test_smollm_generates_the_desktops_tokens(browser, tmp_path):
    path = built(SMOLLM, "int4") / "model.onnx"
    export(path, tmp_path, batch_size=(1, 1))
    script = """async (prompt) => {
        const { InferenceSession } = await import("./pyweb.js");
        globalThis.session ??= await InferenceSession.create("model.json");
        return Array.fromAsync(session.generate(prompt, { maxTokens: 6 }));
    }"""
    with (
        serving(tmp_path) as site,
        closing(browser.new_page()) as page,
        session_of(path) as session,
    ):
        page.goto(f"{site}model.json")
        for prompt in (PROMPT[:3], PROMPT[:125]):
            assert page.evaluate(script, prompt) == list(
                pyweb.generate(session, prompt, max_tokens=6)
            )
