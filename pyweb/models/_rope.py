"""Rotary position embedding, with the ways in which models stretch it to longer contexts.

The angles are computed in each step, in float32 as transformers does, so no table takes memory.
"""

import math
from collections.abc import Callable

import numpy as np

import pyweb.numpy as xp
from pyweb import nn
from pyweb.ir.dtypes import Array as Numbers
from pyweb.models._cache import Cache
from pyweb.models._config import Config
from pyweb.models._layers import head_width
from pyweb.numpy import Array

_ORIGINAL, _LONGEST = "original_max_position_embeddings", "max_position_embeddings"
_TYPES = ("default", "linear", "dynamic", "yarn", "longrope", "llama3")
_KEYS = {
    *("rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", _ORIGINAL, _LONGEST),
    *("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"),
    *("short_factor", "long_factor", "low_freq_factor", "high_freq_factor", "finetuned"),
    *(
        "divisors",
        "amplitude",
    ),  # GGUF's, for the frequencies and for the cosines and sines
}


def rope_settings(config: Config) -> Config:
    """Returns the settings of the embedding, however the release of transformers spelled them."""
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    shared = {key: config[key] for key in config.keys() & {"rope_theta", "partial_rotary_factor"}}
    return rope.over(shared)


def rotary(
    config: Config, cache: Cache, rope: Config | None = None, *, partial: bool = False
) -> Callable[[Array], Array]:
    """Returns the function that rotates queries or keys [batch, heads, new, width].

    `rope` has the settings, if they are not those of `config` itself. With `partial`, a
    `partial_rotary_factor` may leave some channels as they are.
    """
    rope = rope_settings(config) if rope is None else rope
    rope.refuse(*sorted(rope.keys() - _KEYS))
    share, width = rope.number("partial_rotary_factor", 1.0), head_width(config)
    if share > 1 or (share < 1 and not partial):
        raise rope.unsupported("partial_rotary_factor")
    if (channels := int(width * share)) % 2 or not 0 < channels <= 2**16:
        raise config.invalid("head_dim", "even, and at most 65,536")
    with np.errstate(all="ignore"):
        frequencies, amplitude = _frequencies(config, rope, cache, channels)
    angles = cache.positions[:, :, None].astype(xp.float32) * frequencies
    cos, sin = xp.cos(angles), xp.sin(angles)
    if (amplitude := amplitude * rope.number("amplitude", 1.0)) != 1:
        cos, sin = cos * amplitude, sin * amplitude
    return lambda x: nn.rotary_embedding(x, cos, sin)


def _frequencies(
    config: Config, rope: Config, cache: Cache, channels: int
) -> tuple[Array | Numbers, float]:
    """Returns each pair's angle for one position, and the factor of the cosines and sines."""
    kind = rope.over({"rope_type": rope.get("type", "default")}).choice("rope_type", _TYPES)
    base, longest = rope.number("rope_theta", 10000.0), config.size(_LONGEST)
    original = config.size(_ORIGINAL, rope.size(_ORIGINAL, longest))
    exponents = np.arange(0, channels, 2, dtype=np.float32) / np.float32(channels)
    plain = 1 / (base ** exponents.astype(np.float64)).astype(np.float32)
    if "divisors" in rope:
        plain /= np.array(rope.numbers("divisors", len(plain)), np.float32)
    cache.allow(longest)
    match kind:
        case "linear":
            return plain / rope.number("factor"), 1.0
        case "dynamic":  # the base grows with a sequence that is longer than the context
            length = xp.maximum(xp.max(cache.positions) + 1, longest).astype(xp.float32)
            growth = rope.number("factor") * (length / longest - 1) + 1
            return growth ** (-exponents * channels / max(channels - 2, 1)) * plain, 1.0
        case "llama3":
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            kept = np.clip((original * plain / math.tau - low) / max(high - low, 1e-9), 0, 1)
            return plain * (kept + (1 - kept) / rope.number("factor")), 1.0
        case "yarn":
            factor = rope.number("factor", longest / original)
            cache.allow(min(int(original * factor), 2**31 - 1))
            stretched = _yarn_ramp(rope, channels, base=base, original=original)
            return plain * (1 - stretched + stretched / factor), _yarn_amplitude(rope, factor)
        case "longrope":
            short, long = (
                plain / np.array(rope.numbers(f"{x}_factor", len(plain)), np.float32)
                for x in ("short", "long")
            )
            factor = max(rope.number("factor", longest / original), 1)
            amplitude = math.sqrt(1 + math.log(factor) / math.log(max(original, 2)))
            frequencies = xp.where(cache.is_longer_than(original), long, short)
            return frequencies, rope.number("attention_factor", amplitude)
    return plain, 1.0


def _yarn_ramp(rope: Config, channels: int, *, base: float, original: int) -> Numbers:
    """Returns how far each pair is stretched: fully at low frequencies, and not at all at high."""
    if base <= 1:
        raise rope.invalid("rope_theta", "more than 1")

    def pair_that_turns(key: str, default: float) -> float:
        turns = rope.number(key) if rope.get(key) else default
        return channels * math.log(original / (turns * math.tau)) / (2 * math.log(base))

    low, high = pair_that_turns("beta_fast", 32), pair_that_turns("beta_slow", 1)
    if rope.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, channels - 1)
    return np.clip((np.arange(channels // 2, dtype=np.float32) - low) / (high - low or 1e-3), 0, 1)


def _yarn_amplitude(rope: Config, factor: float) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    usual = gain(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
    return rope.number("attention_factor", usual)
