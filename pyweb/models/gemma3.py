"""Gemma 3, for text. Most layers attend in a window, with a rotary embedding of their own."""

import math

import pyweb.numpy as xp
from pyweb import nn
from pyweb.models._cache import Cache
from pyweb.models._config import Config
from pyweb.models._families import family
from pyweb.models._layers import (
    gated_mlp,
    language_head,
    merge_heads,
    queries_keys_values,
    sliding_windows,
)
from pyweb.models._module import Module
from pyweb.models._rope import rotary
from pyweb.numpy import Array


def _norm(module: Module, x: Array) -> Array:
    return nn.rms_norm(x, 1 + module.weight(), epsilon=module.config.number("rms_norm_eps"))


def _rope_settings(config: Config, *, slides: bool) -> Config:
    both = config.section("rope_parameters")
    both.refuse(*sorted(both.keys() - {"sliding_attention", "full_attention"}))
    if slides:
        base = config.number("rope_local_base_freq", 1e4)
        return both.section("sliding_attention").over({"rope_theta": base})
    full = both.section("full_attention").over({"rope_theta": config.number("rope_theta", 1e6)})
    return config.section("rope_scaling").over(full) if config.get("rope_scaling") else full


@family(
    "gemma3_text",
    "gemma3",
    head_dim=256,
    hidden_activation="gelu_pytorch_tanh",
    hidden_size=2304,
    max_position_embeddings=131072,
    num_attention_heads=8,
    num_hidden_layers=26,
    num_key_value_heads=4,
    query_pre_attn_scalar=256,
    rms_norm_eps=1e-6,
    sliding_window=4096,
    tie_word_embeddings=True,
)
def gemma3(model: Module, tokens: Array, cache: Cache) -> Array:
    config = model.config
    config.refuse("use_bidirectional_attention", "attn_logit_softcapping")
    rotations = {x: rotary(config, cache, _rope_settings(config, slides=x)) for x in (False, True)}
    windows = sliding_windows(
        config, lambda i: (i + 1) % config.size("sliding_window_pattern", 6) > 0
    )
    scale, bias = config.number("query_pre_attn_scalar") ** -0.5, config.flag("attention_bias")
    x = model["model.embed_tokens"].embed(tokens) * math.sqrt(config.size("hidden_size"))
    for layer, window in zip(model["model.layers"].layers(), windows, strict=True):
        attention, rotate = layer["self_attn"], rotations[window is not None]
        q, k, v = queries_keys_values(attention, _norm(layer["input_layernorm"], x), bias=bias)
        q, k = _norm(attention["q_norm"], q), _norm(attention["k_norm"], k)
        y = cache.attend(rotate(q), rotate(k), v, window=window, scale=scale)
        y = attention["o_proj"].linear(merge_heads(y), bias=bias)
        x = x + _norm(layer["post_attention_layernorm"], y)
        y = _norm(layer["pre_feedforward_layernorm"], x)
        y = gated_mlp(layer["mlp"], y, key="hidden_activation")
        x = x + _norm(layer["post_feedforward_layernorm"], y)
    logits = language_head(model, _norm(model["model.norm"], x))
    if config.get("final_logit_softcapping"):
        cap = config.number("final_logit_softcapping")
        return xp.tanh(logits / cap) * cap
    return logits
