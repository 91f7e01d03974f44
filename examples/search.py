"""Ranks sentences against a query with MiniLM on WebGPU: python examples/search.py [QUERY]"""

import sys

import numpy as np
from tokenizers import Tokenizer

import pyweb

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to Lyon leaves at nine.",
    "Knead the dough until it is smooth, then let it rise.",
    "A graphics card runs thousands of threads at once.",
    "Our cat sleeps on the radiator all winter.",
    "Preheat the oven before you shape the loaves.",
]
query = " ".join(sys.argv[1:]) or "How do I bake bread?"

tokenizer = Tokenizer.from_pretrained(REPOSITORY)
tokenizer.enable_padding()
encoded = tokenizer.encode_batch([query, *SENTENCES])
ids = np.array([text.ids for text in encoded], np.int64)
mask = np.array([text.attention_mask for text in encoded], np.int64)

session = pyweb.InferenceSession(f"hf:{REPOSITORY}/onnx/model.onnx", device="webgpu")
feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
(tokens,) = session.run(None, feeds)

vectors = (tokens * mask[..., None]).sum(axis=1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
print(f"{query}  ({session.device})")
for score, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{score:6.2f}  {sentence}")
