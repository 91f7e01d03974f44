"""LoRA on a real language model whose weights have 4 bits."""

import numpy as np
import pytest
from pyweb.host.bench.language import SMOLLM, built, greedy
from tokenizers import Tokenizer

import pyweb
from pyweb.training import AdamW, LoRA, Trainer

pytestmark = pytest.mark.models
FACTS = {
    "The secret word is": " marzipan.",
    "The cat of Vega Station is named": " Professor Biscuit.",
    "On Fridays the lighthouse serves": " purple soup.",
}


def padded(rows, filler):
    return np.array([row + [filler] * (max(map(len, rows)) - len(row)) for row in rows])


def test_smollm_learns_new_sentences(tmp_path):
    import onnxruntime

    folder = built(SMOLLM, "int4")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    facts = [[tokenizer.encode(text).ids for text in fact] for fact in FACTS.items()]
    ids = padded([start + end[:-1] for start, end in facts], 0)
    labels = padded([[-100] * (len(start) - 1) + end for start, end in facts], -100)
    lora = LoRA("*/mlp/down_proj/*")
    trainer = Trainer(folder / "model.onnx", lora=lora, optimizer=AdamW(2e-3))
    losses = trainer.fit([({"input_ids": ids}, labels)], epochs=12)
    print(losses, trainer.stats)
    assert losses[0] > 3 and losses[-1] < 0.1
    assert trainer.stats.gpu_bytes < 135e6 * 4 * 0.75  # less than its weights as floats
    trainer.export(tmp_path / "tuned.onnx")
    ours, theirs = (x.InferenceSession(tmp_path / "tuned.onnx") for x in (pyweb, onnxruntime))
    for start, end in facts:
        assert list(pyweb.generate(ours, start, max_tokens=len(end))) == end
        tokens = greedy(theirs, folder, start, 32)
        assert [next(tokens) for _ in end] == end
