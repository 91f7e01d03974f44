"""The families that pyweb knows, by the `model_type` of their config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyweb.models._cache import Cache
from pyweb.models._config import Config
from pyweb.models._module import Module
from pyweb.numpy import Array

Forward = Callable[[Module, Array, Cache], Array]

_GENERATING = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")


@dataclass(frozen=True)
class Family:
    forward: Forward
    defaults: Mapping[str, Any]


_FAMILIES: dict[str, Family] = {}


def family(*model_types: str, **defaults: Any) -> Callable[[Forward], Forward]:
    """Registers `forward(model, tokens, cache)` for the models of some `model_type`.

    It maps tokens [batch, new] to logits [batch, new, words]. `defaults` are the values of the keys
    that a config may leave out.
    """

    def register(forward: Forward) -> Forward:
        _FAMILIES.update(dict.fromkeys(model_types, Family(forward, defaults)))
        return forward

    return register


def family_of(values: Mapping[str, Any], name: str) -> tuple[Forward, Config]:
    """Returns a config's function, and the settings that it reads. Raises if there is none."""
    config = Config(values, model=name)
    found = _FAMILIES[config.choice("model_type", sorted(_FAMILIES))]
    classes = config.get("architectures") or []
    if not isinstance(classes, list) or not all(str(x).endswith(_GENERATING) for x in classes):
        raise config.unsupported("architectures")
    config.refuse("quantization_config")
    if config.get("text_config"):  # the rest is about images
        tied = {key: config[key] for key in config.keys() & {"tie_word_embeddings"}}
        config = config.section("text_config").over(tied)
    config.refuse("per_layer_config")
    if not config.flag("is_causal", True):
        raise config.unsupported("is_causal")
    return found.forward, config.over(found.defaults)
