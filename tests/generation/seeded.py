"""Small seeded decoders with experts or recurrent layers, as onnxruntime-genai builds them."""

import functools
import sys
import tempfile
from pathlib import Path

import onnx
from pyweb.host.bench.language import SMOLLM
from pyweb.host.tools import call

from pyweb._cache import cache

WORDS, HEAD = 512, 32
_COMMON = {
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "vocab_size": WORDS,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_QWEN = {
    "head_dim": HEAD,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
FAMILIES = {
    "gpt_oss": {
        "head_dim": HEAD,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "sliding_window": 16,
    },
    "lfm2_moe": _EXPERTS | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "qwen3_5": _QWEN,
    "qwen3_5_moe": _QWEN | _EXPERTS | {"shared_expert_intermediate_size": 64},
}


def _add_float4_experts(path):
    """Adds random experts in MXFP4, the only form in which the builder reads GPT-OSS's."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(path)
    for name in [x for x in tensors if x.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, depth, columns = tensors[name].shape
        blocks = (experts, columns, depth // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, blocks, dtype=torch.uint8)
    save_file(tensors, path, metadata={"format": "pt"})


@functools.cache
def _checkpoint(family):
    import torch
    import transformers

    folder = cache("models") / f"seeded-{family}"
    if not folder.exists():
        torch.manual_seed(0)
        sizes, kind = _COMMON | FAMILIES[family], transformers.AutoModelForCausalLM
        if family.startswith("qwen"):  # the builder takes these only with their vision tower
            tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
            sizes = {"text_config": sizes, "vision_config": tower | {"out_hidden_size": 128}}
            kind = transformers.AutoModelForImageTextToText
        model = kind.from_config(transformers.AutoConfig.for_model(family, **sizes))
        model.save_pretrained(folder)
        if family == "gpt_oss":
            _add_float4_experts(folder / "model.safetensors")
        transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return folder


def seeded(family, precision):
    """Returns the path of a model, without the attribute that lets onnxruntime round its sums."""
    folder = cache("models") / f"seeded-{family}-{precision}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            new = Path(work, "new")
            call(
                *(sys.executable, "-m", "onnxruntime_genai.models.builder"),
                *("-i", _checkpoint(family), "-p", precision, "-e", "cpu"),
                *("-o", new, "-c", Path(work, "hub")),
                *("--extra_options", "hf_token=false", "exclude_embeds=false"),
            )
            model = onnx.load(new / "model.onnx", load_external_data=False)
            for node in model.graph.node:
                for attribute in [x for x in node.attribute if x.name == "accuracy_level"]:
                    node.attribute.remove(attribute)
            onnx.save(model, new / "model.onnx")
            new.rename(folder)
    return folder / "model.onnx"
