"""Phi-3, Phi-3.5 and Phi-4: Llama, with joined projections and LongRoPE."""

import pyweb.numpy as xp
from pyweb.models._cache import Cache
from pyweb.models._families import family
from pyweb.models._layers import (
    activation,
    head_width,
    language_head,
    merge_heads,
    rms_norm,
    split_heads,
)
from pyweb.models._module import Module
from pyweb.models._rope import rope_settings, rotary
from pyweb.numpy import Array


@family(
    "phi3",
    hidden_act="silu",
    max_position_embeddings=4096,
    original_max_position_embeddings=4096,
    rms_norm_eps=1e-5,
)
def phi3(model: Module, tokens: Array, cache: Cache) -> Array:
    config, rope = model.config, rope_settings(model.config)
    if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # its earlier names
        rope = rope.replaced(rope_type="longrope")
    rotate = rotary(config, cache, rope, partial=True)
    heads = config.size("num_attention_heads")
    shared = config.size("num_key_value_heads", heads)
    window = config.size("sliding_window") if config.get("sliding_window") is not None else None
    x = model["model.embed_tokens"].embed(tokens)
    for layer in model["model.layers"].layers():
        y = layer["self_attn.qkv_proj"].linear(rms_norm(layer["input_layernorm"], x))
        y = split_heads(y, heads + 2 * shared, head_width(config))
        q, k, v = y[:, :heads], y[:, heads : heads + shared], y[:, heads + shared :]
        y = cache.attend(rotate(q), rotate(k), v, window=window)
        x = x + layer["self_attn.o_proj"].linear(merge_heads(y))
        y = layer["mlp.gate_up_proj"].linear(rms_norm(layer["post_attention_layernorm"], x))
        gate, up = xp.split(y, 2, axis=-1)
        x = x + layer["mlp.down_proj"].linear(activation(config)(gate) * up)
    return language_head(model, rms_norm(model["model.norm"], x))
