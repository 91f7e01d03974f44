"""Qwen3: Llama, with norms on the queries and keys, and in some models a mixture of experts."""

import functools
from collections.abc import Iterator

import pyweb.numpy as xp
from pyweb import nn
from pyweb.models._cache import Cache
from pyweb.models._families import family
from pyweb.models._layers import (
    activation,
    gated_mlp,
    language_head,
    merge_heads,
    queries_keys_values,
    rms_norm,
)
from pyweb.models._module import Module
from pyweb.models._rope import rotary
from pyweb.models.qwen2 import DEFAULTS, windows_of
from pyweb.numpy import Array


@family("qwen3", **DEFAULTS, head_dim=128)
def qwen3(model: Module, tokens: Array, cache: Cache) -> Array:
    return _logits(model, tokens, cache, windows=windows_of(model.config), experts=0)


@family("qwen3_moe", **DEFAULTS | {"num_key_value_heads": 4}, num_experts_per_tok=8)
def qwen3_moe(model: Module, tokens: Array, cache: Cache) -> Array:
    config = model.config
    config.refuse("layer_types")
    experts = config.size("num_local_experts", config.size("num_experts", 128, least=0), least=0)
    return _logits(model, tokens, cache, windows=windows_of(config, first=0), experts=experts)


def _logits(
    model: Module, tokens: Array, cache: Cache, *, windows: Iterator[int | None], experts: int
) -> Array:
    config = model.config
    rotate, bias = rotary(config, cache), config.flag("attention_bias")
    if not isinstance(dense := config.get("mlp_only_layers") or [], list):
        raise config.invalid("mlp_only_layers", "a list")
    x = model["model.embed_tokens"].embed(tokens)
    for index, window in enumerate(windows):
        layer = model["model.layers"][index]
        attention = layer["self_attn"]
        q, k, v = queries_keys_values(attention, rms_norm(layer["input_layernorm"], x), bias=bias)
        q, k = rms_norm(attention["q_norm"], q), rms_norm(attention["k_norm"], k)
        y = cache.attend(rotate(q), rotate(k), v, window=window)
        x = x + attention["o_proj"].linear(merge_heads(y), bias=bias)
        y = rms_norm(layer["post_attention_layernorm"], x)
        is_sparse = index not in dense and (index + 1) % config.size("decoder_sparse_step", 1) == 0
        if experts and is_sparse:
            x = x + _mixture(layer["mlp"], y, experts)
        else:
            x = x + gated_mlp(layer["mlp"], y)
    return language_head(model, rms_norm(model["model.norm"], x))


def _mixture(mlp: Module, x: Array, count: int) -> Array:
    """Sends each token to its likeliest experts, and weighs their results."""
    config, experts = mlp.config, mlp["experts"]
    if (k := config.size("num_experts_per_tok")) > count:
        raise config.invalid("num_experts_per_tok", f"at most {count}")
    shares = nn.softmax(nn.linear(x, mlp.weight("gate.weight")))
    chosen = xp.argsort(shares, descending=True)[..., :k]
    shares = xp.take_along_axis(shares, chosen, axis=-1)
    if config.flag("norm_topk_prob"):
        shares = shares / shares.sum(axis=-1, keepdims=True)
    product = functools.partial(experts.experts, chosen=chosen, count=count)
    if "gate_up_proj" in experts:
        gate, up = xp.split(product("gate_up_proj", x[:, :, None]), 2, axis=-1)
    else:
        gate, up = product("gate_proj", x[:, :, None]), product("up_proj", x[:, :, None])
    y = product("down_proj", activation(config)(gate) * up)
    return (y * shares[..., None]).sum(axis=2)
