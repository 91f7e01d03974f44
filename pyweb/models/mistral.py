"""Mistral: Llama, with attention in a sliding window."""

from pyweb.models._cache import Cache
from pyweb.models._families import family
from pyweb.models._layers import (
    gated_mlp,
    language_head,
    merge_heads,
    queries_keys_values,
    rms_norm,
    sliding_windows,
)
from pyweb.models._module import Module
from pyweb.models._rope import rotary
from pyweb.numpy import Array


@family(
    "mistral",
    "ministral",
    hidden_act="silu",
    max_position_embeddings=131072,
    num_key_value_heads=8,
    rms_norm_eps=1e-6,
    sliding_window=4096,
)
def mistral(model: Module, tokens: Array, cache: Cache) -> Array:
    config = model.config
    rotate = rotary(config, cache)
    windows = sliding_windows(config, lambda _: config["sliding_window"] is not None)
    x = model["model.embed_tokens"].embed(tokens)
    for layer, window in zip(model["model.layers"].layers(), windows, strict=True):
        q, k, v = queries_keys_values(layer["self_attn"], rms_norm(layer["input_layernorm"], x))
        y = cache.attend(rotate(q), rotate(k), v, window=window)
        x = x + layer["self_attn.o_proj"].linear(merge_heads(y))
        x = x + gated_mlp(layer["mlp"], rms_norm(layer["post_attention_layernorm"], x))
    return language_head(model, rms_norm(model["model.norm"], x))
