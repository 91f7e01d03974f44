"""Qwen2 and Qwen2.5: Llama, with biases on the queries, keys and values."""

from collections.abc import Iterator

from pyweb.models._cache import Cache
from pyweb.models._config import Config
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

DEFAULTS = {
    "hidden_act": "silu",
    "max_position_embeddings": 32768,
    "max_window_layers": 28,
    "num_key_value_heads": 32,
    "rms_norm_eps": 1e-6,
    "sliding_window": 4096,
}


def windows_of(config: Config, *, first: int | None = None) -> Iterator[int | None]:
    """Yields each layer's window. Those from `first` on have one, if the model uses any."""
    slides = config.flag("use_sliding_window") and config["sliding_window"] is not None
    first = config.size("max_window_layers", 0, least=0) if first is None else first
    return sliding_windows(config, lambda index: slides and index >= first)


@family("qwen2", **DEFAULTS)
def qwen2(model: Module, tokens: Array, cache: Cache) -> Array:
    rotate = rotary(model.config, cache)
    x = model["model.embed_tokens"].embed(tokens)
    for layer, window in zip(model["model.layers"].layers(), windows_of(model.config), strict=True):
        attention = layer["self_attn"]
        q, k, v = queries_keys_values(attention, rms_norm(layer["input_layernorm"], x), bias=True)
        y = cache.attend(rotate(q), rotate(k), v, window=window)
        x = x + attention["o_proj"].linear(merge_heads(y))
        x = x + gated_mlp(layer["mlp"], rms_norm(layer["post_attention_layernorm"], x))
    return language_head(model, rms_norm(model["model.norm"], x))
