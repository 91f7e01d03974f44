"""Translates a GGUF file from llama.cpp's names to transformers'.

It reverses llama.cpp's converter. A key of the architecture, or a tensor, that has no translation
here may change the result, and so is refused.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.checkpoint import Checkpoint, StoredTensor
from pyweb.frontend.gguf.reader import read_parts
from pyweb.sources.source import Source

# For each architecture: transformers' model type, and what llama.cpp assumes without a key.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama"},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3"},
    "qwen3moe": {"model_type": "qwen3_moe", "norm_topk_prob": True},
    "gemma3": {"model_type": "gemma3_text"},
    "phi3": {"model_type": "phi3"},
}

_KEYS = {
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_weights_norm": "norm_topk_prob",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "vocab_size": "vocab_size",
}
_ROPE_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scale_linear": "factor",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.attn_factor": "amplitude",
}
_ROPE_TENSORS = {
    "rope_freqs.weight": "divisors",
    "rope_factors_long.weight": "long_factor",
    "rope_factors_short.weight": "short_factor",
}
# The tensors' shapes tell these too, or they change nothing.
_REDUNDANT_KEYS = {
    *("attention.value_length", "expert_feed_forward_length", "feed_forward_length"),
    *("rope.scaling.finetuned", "tensor_data_layout", "expert_shared_feed_forward_length"),
}

_MODULES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
_OWN_LAYER_MODULES = {
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
}
_TENSOR = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")
_GEMMA_27B_LAYERS = 62


async def read_gguf(source: Source) -> Checkpoint:
    file = await read_parts(source)
    architecture = file.metadata.get("general.architecture")
    if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
        raise UnsupportedError(
            f"{source.name} has the general.architecture {architecture!r:.80}."
            f" pyweb knows {', '.join(ARCHITECTURES)}."
        )
    keys = {
        key.removeprefix(f"{architecture}."): value
        for key, value in file.metadata.items()
        if key.startswith(f"{architecture}.")
    }
    config = _config(architecture, keys, source.name)
    for name in _ROPE_TENSORS.keys() & file.tensors.keys():
        config["rope_scaling"][_ROPE_TENSORS[name]] = await _numbers(file.tensors.pop(name))
    if "long_factor" in config["rope_scaling"]:
        config["rope_scaling"] |= {"rope_type": "longrope", "attention_factor": 1.0}
    tensors = dict(_translated(x, architecture, config) for x in file.tensors.values())
    config["tie_word_embeddings"] = "lm_head.weight" not in tensors
    config["attention_bias"] = "model.layers.0.self_attn.q_proj.bias" in tensors
    config["mlp_bias"] = "model.layers.0.mlp.up_proj.bias" in tensors
    return Checkpoint(source=source, config=config, tensors=tensors, metadata=file.metadata)


def _config(architecture: str, keys: Mapping[str, Any], file: str) -> dict[str, Any]:
    known = {*_KEYS, *_ROPE_KEYS, *_REDUNDANT_KEYS, "rope.dimension_count", "attention.causal"}
    refused = sorted(keys.keys() - known)
    refused += ["attention.causal"] * (keys.get("attention.causal") is False)
    refused += ["expert_count"] * bool(architecture == "llama" and keys.get("expert_count"))
    if refused:
        raise UnsupportedError(f"{file} sets {architecture}.{refused[0]!s:.80}, which pyweb lacks.")

    def size(key: str, default: int | None = None) -> int:
        if type(value := keys.get(key, default)) is not int or value < 1:
            raise ModelError(f"{file} needs one positive number as {architecture}.{key}.")
        return value

    width, heads, layers = map(size, ("embedding_length", "attention.head_count", "block_count"))
    head_dim = size("attention.key_length", width // heads)
    config: dict[str, Any] = {
        "head_dim": head_dim,
        "num_key_value_heads": heads,
        "rope_theta": 10000.0,
    }
    config |= ARCHITECTURES[architecture] | {_KEYS[k]: x for k, x in keys.items() if k in _KEYS}
    config["sliding_window"] = config.get("sliding_window") or None
    # Half a channel more keeps the product with `head_dim` from being rounded down.
    if (rotated := size("rope.dimension_count", head_dim)) != head_dim:
        config["partial_rotary_factor"] = (rotated + 0.5) / head_dim
    rope = {_ROPE_KEYS[k]: x for k, x in keys.items() if k in _ROPE_KEYS}
    if rope.setdefault("rope_type", "linear" if rope.get("factor") else "none") == "none":
        rope["rope_type"] = "default"
    config["rope_scaling"] = rope
    if architecture == "llama" and config["sliding_window"]:
        config["model_type"] = "mistral"
    if architecture.startswith("qwen") and config["sliding_window"]:
        raise UnsupportedError(f"{file} sets attention.sliding_window, but not for which layers.")
    if architecture == "gemma3":  # the file does not tell, so llama.cpp goes by the size too
        config["query_pre_attn_scalar"] = (
            width // heads if layers == _GEMMA_27B_LAYERS else head_dim
        )
        if isinstance(pattern := config.get("sliding_window_pattern"), list):
            config["layer_types"] = [f"{'sliding' if x else 'full'}_attention" for x in pattern]
        elif not config["sliding_window"]:
            config["sliding_window_pattern"] = 1
    return config


async def _numbers(tensor: StoredTensor) -> list[float]:
    if tensor.data.dtype != np.float32 or tensor.nbytes > 2**16:
        raise ModelError(f"tensor {tensor.name!r} is no short list of float32 numbers.")
    return list(np.frombuffer(await tensor.read(0, tensor.nbytes), np.float32).tolist())


def _translated(
    tensor: StoredTensor, architecture: str, config: Mapping[str, Any]
) -> tuple[str, StoredTensor]:
    """Returns a tensor with its name in transformers. One that has none keeps its own."""
    if not (match := _TENSOR.fullmatch(tensor.name)):
        return tensor.name, tensor
    layer, module, part = match.groups()
    names = _LAYER_MODULES | _OWN_LAYER_MODULES.get(architecture, {}) if layer else _MODULES
    if architecture == "llama" and module in ("attn_q", "attn_k"):
        heads = config["num_attention_heads" if module == "attn_q" else "num_key_value_heads"]
        tensor = dataclasses.replace(tensor, interleaved_heads=heads)
    if architecture == "gemma3" and module.endswith("norm"):
        tensor = dataclasses.replace(tensor, offset=1.0)
    prefix = f"model.layers.{layer}." if layer else ""
    return f"{prefix}{names.get(module, module)}.{part}", tensor
