"""The manual's family, registered as a user would: its runs, its steps and its export."""

import re

import numpy as np
import pytest

import pyweb
from tests.export.exporting import export
from tests.installing import ROOT
from tests.models.seeded import FAMILIES, PROMPT, greedy_tokens, logits_of, saved

GRANITE = {
    "num_hidden_layers": 1,
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.5,
    "residual_multiplier": 0.7,
    "logits_scaling": 2.0,
}


def test_the_manuals_family_gives_the_logits_and_tokens_of_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr("pyweb.models._families._FAMILIES", {})
    model = saved(tmp_path, "granite", GRANITE)
    with pytest.raises(pyweb.UnsupportedError, match="granite"):
        pyweb.InferenceSession(tmp_path, device="cpu")
    manual = (ROOT / "docs" / "adding-a-family.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], {})
    session = pyweb.InferenceSession(tmp_path, device="cpu")
    (logits,) = session.run(["logits"], {"input_ids": [PROMPT]})
    np.testing.assert_allclose(logits, logits_of(model, [PROMPT]), atol=1e-4)
    assert list(pyweb.generate(session, PROMPT, max_tokens=5)) == greedy_tokens(model, PROMPT, 5)


def test_an_export_generates_through_a_window_and_longrope_and_draws_on_the_gpu(tmp_path):
    model = saved(tmp_path, "phi3", FAMILIES["phi3"] | {"num_hidden_layers": 1})
    stored = pyweb.InferenceSession(export(tmp_path, tmp_path / "site", batch_size=(1, 1)))
    assert list(pyweb.generate(stored, PROMPT, max_tokens=6)) == greedy_tokens(model, PROMPT, 6)
    options = {"temperature": 4, "top_k": 9, "seed": 2, "repetition_penalty": 2, "max_tokens": 8}
    wanted = pyweb.generate(pyweb.InferenceSession(tmp_path, device="cpu"), [4, 9], **options)
    assert list(pyweb.generate(stored, [4, 9], **options)) == list(wanted)
