"""A decoder that was exported as `pyweb-model` version 1 still generates.

It is `decoders.decoder("optimum", 4)` with one layer. `tokens.json` has the greedy tokens of
onnxruntime, and those that the release drew with `SAMPLED`.
"""

import json
from pathlib import Path

import pyweb

FOLDER = Path(__file__).parent / "decoder-export-1"
TOKENS = json.loads((FOLDER / "tokens.json").read_bytes())
SAMPLED = {"temperature": 1.5, "top_k": 20, "seed": 1}


def test_a_version_1_export_generates():
    session = pyweb.InferenceSession(FOLDER / "model.json")
    for name, options in [("greedy", {}), ("sampled", SAMPLED)]:
        tokens = pyweb.generate(session, TOKENS["prompt"], max_tokens=12, **options)
        assert list(tokens) == TOKENS[name]
