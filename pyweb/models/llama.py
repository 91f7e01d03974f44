"""Llama 1 to 3, and the many models that have its architecture, such as SmolLM2."""

from pyweb.models._cache import Cache
from pyweb.models._families import family
from pyweb.models._layers import (
    gated_mlp,
    language_head,
    merge_heads,
    queries_keys_values,
    rms_norm,
)
from pyweb.models._module import Module
from pyweb.models._rope import rotary
from pyweb.numpy import Array


@family("llama", hidden_act="silu", max_position_embeddings=2048, rms_norm_eps=1e-6)
def llama(model: Module, tokens: Array, cache: Cache) -> Array:
    config = model.config
    context = config.size("max_position_embeddings")
    if config.size("sliding_window", context) < context:
        config.refuse("sliding_window")  # which transformers applies to its cache, but not its mask
    rotate, bias = rotary(config, cache), config.flag("attention_bias")
    x = model["model.embed_tokens"].embed(tokens)
    for layer in model["model.layers"].layers():
        attention = layer["self_attn"]
        q, k, v = queries_keys_values(attention, rms_norm(layer["input_layernorm"], x), bias=bias)
        y = cache.attend(rotate(q), rotate(k), v)
        x = x + attention["o_proj"].linear(merge_heads(y), bias=bias)
        y = rms_norm(layer["post_attention_layernorm"], x)
        x = x + gated_mlp(layer["mlp"], y, bias=config.flag("mlp_bias"))
    return language_head(model, rms_norm(model["model.norm"], x))
