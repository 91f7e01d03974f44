"""Recurrent layers and linear attention with seeded weights, in the parts that `model_of` takes."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike

from .graphs import Array, model_of, noise, with_floats_as

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LINEAR_ATTENTION_OPSET = 29


class Layer(NamedTuple):
    body: str
    feeds: dict[str, Array]
    constants: dict[str, Array]
    outputs: list[str]

    def model(self, **options: Any) -> onnx.ModelProto:
        return model_of(*self, **options)

    def cast(self, dtype: DTypeLike) -> "Layer":
        feeds, constants = (with_floats_as(dtype, x) for x in (self.feeds, self.constants))
        return self._replace(feeds=feeds, constants=constants)


def recurrent(
    cell: str,
    *attributes: str,
    size: int,
    steps: int,
    batch: int = 1,
    direction: str = "forward",
    width: int = 5,
    inputs: str = "bh",
) -> Layer:
    """Returns a layer. `inputs` has a letter for each of bias, lengths, h, c and peepholes."""
    directions, rows = 2 if direction == "bidirectional" else 1, GATES[cell] * size
    states = (batch, directions, size) if "layout = 1" in attributes else (directions, batch, size)
    leading = (batch, steps) if "layout = 1" in attributes else (steps, batch)
    feeds = {
        "x": noise(*leading, width),
        "l": np.resize(np.array([steps, 1, 0, steps - 1, 2], np.int32).clip(0, steps), batch),
        "h": noise(*states),
        "c": noise(*states, seed=1),
    }
    constants = {
        "w": noise(directions, rows, width) / width**0.5,
        "r": noise(directions, rows, size, seed=1) / size**0.5 / 2,
        "b": noise(directions, 2 * rows) / 2,
        "p": noise(directions, 3 * size) / 2,
    }
    optional = "blhcp" if cell == "LSTM" else "blh"
    names = ["x", "w", "r", *(name if name in inputs else '""' for name in optional)]
    outputs = ["y", "last_h", "last_c"][: 3 if cell == "LSTM" else 2]
    listed = ", ".join([f"hidden_size = {size}", f'direction = "{direction}"', *attributes])
    body = f"{', '.join(outputs)} = {cell} <{listed}> ({', '.join(names)})"
    feeds, constants = (
        {k: x for k, x in each.items() if k in names} for each in (feeds, constants)
    )
    return Layer(body, feeds, constants, outputs)


def linear_attention(
    rule: str,
    *,
    tokens: int,
    depth: int,
    width: int,
    batch: int = 2,
    heads: tuple[int, int, int] = (2, 2, 0),
    by_key: bool = False,
) -> Layer:
    """Returns a layer. `heads` counts those of queries, keys and, unless it is 0, values."""
    queries, keys, values = heads
    states = values or keys
    k = noise(batch, tokens, keys, depth, seed=1)
    feeds = {
        "q": noise(batch, tokens, queries * depth),
        "k": (k / np.linalg.norm(k, axis=3, keepdims=True)).reshape(batch, tokens, keys * depth),
        "v": noise(batch, tokens, states * width, seed=2),
        "past": noise(batch, states, depth, width),
    }
    if "gated" in rule:
        feeds["decay"] = -abs(noise(batch, tokens, states * (depth if by_key else 1), seed=3)) / 9
    if "delta" in rule:
        feeds["beta"] = 1 / (1 + np.exp(noise(batch, tokens, states, seed=4)))
    names = [name if name in feeds else '""' for name in ("q", "k", "v", "past", "decay", "beta")]
    body = f"""y, present, states = LinearAttention <update_rule = "{rule}",
        q_num_heads = {queries}, kv_num_heads = {keys}, v_num_heads = {values}>
        ({", ".join(names)})"""
    return Layer(body, feeds, {}, ["y", "present", "states"])
