"""Whisper: an encoder of log-mel spectrograms, and a decoder that attends to its result."""

import functools

from pyweb import nn
from pyweb.models._cache import Cache
from pyweb.models._families import family
from pyweb.models._layers import (
    activation,
    language_head,
    merge_heads,
    split_heads,
)
from pyweb.models._module import Module
from pyweb.numpy import Array


def _norm(module: Module, x: Array) -> Array:
    return nn.layer_norm(x, module.weight(), module.weight("bias"))


def _projected(attention: Module, names: str, x: Array, heads: int) -> list[Array]:
    """Returns the projections that `names` lists, of "q", "k" and "v", split into heads."""
    projections = (attention[f"{name}_proj"].linear(x, bias=name != "k") for name in names)
    return [split_heads(y, heads, y.shape[2] // heads) for y in projections]


def _output(attention: Module, y: Array) -> Array:
    return attention["out_proj"].linear(merge_heads(y), bias=True)


def _mlp(layer: Module, x: Array) -> Array:
    y = layer["fc1"].linear(_norm(layer["final_layer_norm"], x), bias=True)
    return layer["fc2"].linear(activation(layer.config, "activation_function")(y), bias=True)


def _encoded(encoder: Module, cache: Cache) -> Array:
    config = encoder.config
    shape = config.size("num_mel_bins"), 2 * config.size("max_source_positions")
    x = cache.extra("input_features", shape)
    for conv, stride in ((encoder["conv1"], 1), (encoder["conv2"], 2)):
        x = nn.gelu(nn.conv(x, conv.weight(), conv.weight("bias"), stride=stride, padding=1))
    x = x.transpose(0, 2, 1) + encoder["embed_positions"].weight()
    for layer in encoder["layers"].layers("encoder_layers"):
        y = _norm(layer["self_attn_layer_norm"], x)
        q, k, v = _projected(layer["self_attn"], "qkv", y, config.size("encoder_attention_heads"))
        x = x + _output(layer["self_attn"], nn.attention(q, k, v))
        x = x + _mlp(layer, x)
    return _norm(encoder["layer_norm"], x)


@family(
    "whisper",
    activation_function="gelu",
    decoder_attention_heads=6,
    decoder_layers=4,
    encoder_attention_heads=6,
    encoder_layers=4,
    max_source_positions=1500,
    max_target_positions=448,
    num_mel_bins=80,
    tie_word_embeddings=True,
)
def whisper(model: Module, tokens: Array, cache: Cache) -> Array:
    decoder, heads = model["model.decoder"], model.config.size("decoder_attention_heads")
    cache.allow(model.config.size("max_target_positions"))
    encoded = functools.cache(lambda: _encoded(model["model.encoder"], cache))

    def keys_and_values(attention: Module) -> list[Array]:
        return _projected(attention, "kv", encoded(), heads)

    x = decoder["embed_tokens"].embed(tokens) + decoder["embed_positions"].weight()[cache.positions]
    for layer in decoder["layers"].layers("decoder_layers"):
        own, cross = layer["self_attn"], layer["encoder_attn"]
        q, k, v = _projected(own, "qkv", _norm(layer["self_attn_layer_norm"], x), heads)
        x = x + _output(own, cache.attend(q, k, v))
        (q,) = _projected(cross, "q", _norm(layer["encoder_attn_layer_norm"], x), heads)
        k, v = cache.cross(functools.partial(keys_and_values, cross))
        x = x + _output(cross, nn.attention(q, k, v))
        x = x + _mlp(layer, x)
    x = _norm(decoder["layer_norm"], x)
    return language_head(model, x, head="proj_out", table="model.decoder.embed_tokens")
