"""Embeds each line of a file with MiniLM on Ray: python examples/embed_with_ray.py LINES OUT.npy

A session pickles as its source and its options, so each actor opens one of its own.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import ray
from tokenizers import Tokenizer

import pyweb

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self, session: pyweb.InferenceSession, tokenizer: Tokenizer) -> None:
        self.session, self.tokenizer = session, tokenizer

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        encoded = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feeds)
        vectors = (tokens * mask[..., None].astype(tokens.dtype)).sum(axis=1)
        return batch | {"vector": vectors / np.linalg.norm(vectors, axis=1, keepdims=True)}


def parts() -> tuple[pyweb.InferenceSession, Tokenizer]:
    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    tokenizer.enable_padding()
    return pyweb.InferenceSession(f"hf:{REPOSITORY}/onnx/model.onnx", device="webgpu"), tokenizer


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text("utf-8-sig").splitlines()
    dataset = ray.data.from_items([{"line": i, "text": text} for i, text in enumerate(lines)])
    embedded = dataset.map_batches(
        Embedder,
        fn_constructor_args=parts(),
        batch_size=8,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    rows = sorted(embedded.take_all(), key=lambda row: row["line"])
    np.save(sys.argv[2], [row["vector"] for row in rows])
