"""Reads a LoRA adapter in the format of `peft`: a folder with its config and its tensors."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.checkpoint import StoredTensor, read_json
from pyweb.frontend.safetensors.checkpoint import LANGUAGE_MODEL, read_tensors
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.sources.locate import source_of

CONFIG, TENSORS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."

# For each linear layer by its name: A [rank, inputs], and B [outputs, rank] times the scale.
Adapter = Mapping[str, tuple[Array, Array]]

_TENSOR = re.compile(rf"{re.escape(PREFIX)}(.+)\.lora_([AB])\.weight")
# The keys that are honoured, and those that say nothing of the result that the tensors do not.
_KNOWN_KEYS = """peft_type r lora_alpha alpha_pattern use_rslora bias init_lora_weights
    auto_mapping base_model_name_or_path revision task_type inference_mode peft_version
    target_modules exclude_modules layers_to_transform layers_pattern rank_pattern lora_dropout
    megatron_core qalora_group_size eva_config runtime_config"""
_ALLOWED: Mapping[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),  # others change the model
}


async def read_adapter(folder: str) -> Adapter:
    """Reads the adapter in `folder`, which is a path, a URL or hf:owner/repository."""
    source = source_of(f"{folder.rstrip('/')}/{CONFIG}", None)
    config = await read_json(await source.fetch(), source.name)
    for key, value in config.items():
        is_known = key in _KNOWN_KEYS.split() or not value
        if not is_known or value not in _ALLOWED.get(key, [value]):
            raise UnsupportedError(f"{source.name} has {key}={value!r:.80}, which pyweb lacks.")
    halves: dict[str, dict[str, Array]] = {}
    for x in await read_tensors(await source.fetch(TENSORS), f"{TENSORS!r} of {folder!r}"):
        if not (match := _TENSOR.fullmatch(x.name)) or len(x.data.shape) != 2:
            raise UnsupportedError(
                f"the adapter has {x.name!r}, which is no LoRA of a linear layer."
            )
        halves.setdefault(match[1], {})[match[2]] = await _floats(x)
    adapter = {}
    for name, pair in halves.items():
        if len(pair) != 2 or len(pair["A"]) != pair["B"].shape[1]:
            raise ModelError(f"the adapter's two matrices for {name!r} do not go together.")
        scale = _scale(config, name, rank=len(pair["A"]))
        adapter[LANGUAGE_MODEL.sub("", name)] = pair["A"], pair["B"] * np.float32(scale)
    return adapter


async def _floats(x: StoredTensor) -> Array:
    array = np.frombuffer(await x.read(0, x.nbytes), x.data.dtype).reshape(x.data.shape)
    return np.array(dtypes.of(array.dtype).decode(array), np.float32)


def _scale(config: Mapping[str, Any], name: str, *, rank: int) -> float:
    try:
        patterns = config.get("alpha_pattern") or {}
        own = (x for key, x in patterns.items() if re.match(rf"(.*\.)?({key})$", name))
        alpha = float(next(own, config.get("lora_alpha", 8)))
    except (AttributeError, TypeError, ValueError, re.error) as error:
        raise ModelError(
            f"the adapter's lora_alpha or alpha_pattern is invalid: {error}."
        ) from None
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
