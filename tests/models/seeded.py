"""Tiny seeded models from transformers, and their GGUF files as llama.cpp lays them out."""

import json

import gguf
import numpy as np
import torch
import transformers

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
PROMPT = [5, 17, 90, 3, 44, 61, 8, 23, 70, 11, 2]
_SHORT, _LONG = np.linspace(1, 1.5, 6).tolist(), np.linspace(1.2, 9, 6).tolist()

# One config for each family, with as many unusual settings as go together.
FAMILIES = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 32,
        "rope_theta": 500.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "mistral": {"sliding_window": 5, "rms_norm_eps": 0.01},
    "qwen2": {
        "tie_word_embeddings": True,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16},
    },
    "qwen3": {"head_dim": 32, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "qwen3_moe": {
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
    },
    "gemma3_text": {
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 4,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "final_logit_softcapping": 3.0,
    },
    "phi3": {
        "partial_rotary_factor": 0.75,
        "sliding_window": 9,
        "original_max_position_embeddings": 14,
        "rope_scaling": {"type": "longrope", "short_factor": _SHORT, "long_factor": _LONG},
    },
}
WHISPER = {
    "vocab_size": 96,
    "d_model": 32,
    "num_mel_bins": 8,
    "max_source_positions": 4,
    "encoder_layers": 1,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 40,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "max_target_positions": 24,
    "begin_suppress_tokens": None,
}


def seeded(config):
    """Returns transformers' model for a config, with weights large enough for each to matter."""
    parsed = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    is_speech = config["model_type"] == "whisper"
    kind = (
        transformers.AutoModelForSpeechSeq2Seq if is_speech else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(parsed, attn_implementation="eager").eval()
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, x in model.named_parameters():
            noise = torch.randn(x.shape, generator=random)
            is_gain = x.ndim == 1 and "norm" in name and name.endswith("weight")
            x.copy_(1 + noise / 4 if is_gain else noise * 1.5 / x.shape[-1] ** 0.5)
    return model


def saved(folder, model_type, settings=None, *, dtype=torch.float32, **options):
    """Saves a model, and returns it in float32. Its config.json has only the given keys."""
    config = {"model_type": model_type, **(WHISPER if model_type == "whisper" else SIZES)}
    config |= FAMILIES.get(model_type, {}) if settings is None else settings
    model = seeded(config)
    for x in model.parameters():
        x.data = x.data.to(dtype)
    model.save_pretrained(folder, **options)
    (folder / "config.json").write_text(json.dumps(config))
    return model.float()


def logits_of(model, tokens, **inputs):
    name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
    tensors = {key: torch.tensor(x) for key, x in {name: tokens, **inputs}.items()}
    with torch.no_grad():
        return model(**tensors, use_cache=False).logits.numpy()


def greedy_tokens(model, prompt, count, **inputs):
    """Reads the whole sequence again for each token, so that no cache has a say."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(model, [tokens], **inputs)[0, -1].argmax()))
    return tokens[len(prompt) :]


_ARCHITECTURES = {"mistral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}


def _tensors(model):
    """Yields names and arrays, with the changes that the converter makes."""
    config = model.config
    for name, tensor in model.named_parameters():
        x = tensor.detach().numpy()
        heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
        if config.model_type in ("llama", "mistral") and (n := heads.get(name.split(".")[-2])):
            x = x.reshape(n, 2, len(x) // n // 2, -1).swapaxes(1, 2).reshape(x.shape)
        if config.model_type == "gemma3_text" and name.endswith("norm.weight"):
            x = x + 1
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(x, 2, axis=1), strict=True):
                yield name.replace("gate_up", part) + ".weight", half
        else:
            yield name + ".weight" * name.endswith("experts.down_proj"), x


def _write_settings(writer, model):
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    channels = int(width * rope.get("partial_rotary_factor", 1))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(channels)
    writer.add_rope_freq_base(rope["rope_theta"])
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)
    if config.model_type == "qwen3_moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if config.model_type == "gemma3_text":
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
        writer.add_sliding_window_pattern(2)
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for kind in ("long", "short"):
            writer.add_tensor(f"rope_factors_{kind}.weight", np.float32(rope[f"{kind}_factor"]))
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, channels, 2) / channels)
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", np.float32(divisors))


def write_gguf(path, model, kind="F32", *, change=None, **options):
    """Writes a model with matrices of a type, and rounds the model's own to that type too.

    `change(writer)` may add keys and tensors.
    """
    config, kind = model.config, gguf.GGMLQuantizationType[kind]
    architecture = _ARCHITECTURES.get(config.model_type, config.model_type)
    number = next(x for x, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, architecture, **options)
    _write_settings(writer, model)
    for name, x in _tensors(model):
        own = kind if x.ndim > 1 and "mlp.gate." not in name else gguf.GGMLQuantizationType.F32
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(x), own), raw_dtype=own)
    if change:
        change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    round_matrices(model, lambda _: kind)
    return path


def round_matrices(model, kind_of):
    """Gives each matrix but a router's the values that the `gguf` package rounds it to."""
    for name, x in model.named_parameters():
        if x.ndim > 1 and "mlp.gate." not in name:
            kind = kind_of(name)
            x.data = torch.tensor(gguf.dequantize(gguf.quantize(x.detach().numpy(), kind), kind))
