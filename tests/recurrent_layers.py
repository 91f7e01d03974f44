"""Recurrent layers and linear attention with seeded weights, in the parts that `model_of` takes."""

from typing import NamedTuple

import numpy as np

from tests.graphs import model_of, noise

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LINEAR_ATTENTION_OPSET = 29


class Layer(NamedTuple):
    body: str
    feeds: dict
    constants: dict
    outputs: list

    def model(self, **options):
        return model_of(*self, **options)

    def cast(self, dtype):
        feeds, constants = (
            {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}
            for arrays in (self.feeds, self.constants)
        )
        return self._replace(feeds=feeds, constants=constants)


def recurrent(cell, *attributes, size, steps, batch=1, direction="forward", width=5, inputs="bh"):
    """`inputs` has a letter for each optional one: bias, lengths, h, c and peepholes."""
    directions, rows = 2 if direction == "bidirectional" else 1, GATES[cell] * size
    states = (batch, directions, size) if "layout = 1" in attributes else (directions, batch, size)
    leading = (batch, steps) if "layout = 1" in attributes else (steps, batch)
    feeds = {
        "x": noise(*leading, width),
        "l": np.resize(np.int32([steps, 1, 0, steps - 1, 2]).clip(0, steps), batch),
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


def linear_attention(rule, *, tokens, depth, width, batch=2, heads=(2, 2, 0), by_key=False):
    """`heads` counts those of the queries, the keys and, unless it is 0, the values."""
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
