"""Language models that open from a GGUF file or from safetensors, one file for each family.

A family is a function on `pyweb.numpy`'s arrays, which `family` registers. The other names here are
what such a function is written with.
"""

from pyweb.models import gemma3, llama, mistral, phi3, qwen2, qwen3, whisper  # noqa: F401
from pyweb.models._cache import Cache
from pyweb.models._config import Config
from pyweb.models._families import family
from pyweb.models._layers import (
    activation,
    gated_mlp,
    head_width,
    language_head,
    merge_heads,
    queries_keys_values,
    rms_norm,
    sliding_windows,
    split_heads,
)
from pyweb.models._module import Module
from pyweb.models._rope import rotary

__all__ = [
    "Cache",
    "Config",
    "Module",
    "activation",
    "family",
    "gated_mlp",
    "head_width",
    "language_head",
    "merge_heads",
    "queries_keys_values",
    "rms_norm",
    "rotary",
    "sliding_windows",
    "split_heads",
]
