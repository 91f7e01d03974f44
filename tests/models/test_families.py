"""Each family against transformers, on tiny seeded models."""

import gguf
import numpy as np
import pytest
import torch

import pyweb
from tests.graphs import explain, noise
from tests.models.seeded import (
    FAMILIES,
    PROMPT,
    greedy_tokens,
    logits_of,
    round_matrices,
    saved,
    write_gguf,
)

BATCH = np.int64([PROMPT + PROMPT[::-1], PROMPT[::-1] * 2])


def assert_logits(session, model, tokens=BATCH, **inputs):
    (found,) = session.run(["logits"], {"input_ids": tokens, **inputs})
    np.testing.assert_allclose(found, logits_of(model, tokens, **inputs), atol=1e-4, strict=True)


# A shader takes far longer to compile than these models take to run. So the families that have no
# layer of their own generate on NumPy, and a GPU gets at most 8 tokens, which suit a small kernel.
@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_gives_the_logits_and_greedy_tokens_of_transformers(tmp_path, family):
    model = saved(tmp_path, family, dtype=torch.bfloat16)
    session = pyweb.InferenceSession(tmp_path, device="cpu")
    assert_logits(session, model)
    if family in ("llama", "gemma3_text"):
        session = pyweb.InferenceSession(tmp_path, strict=True)
    tokens = pyweb.generate(session, PROMPT, max_tokens=7, chunk=6)
    assert list(tokens) == greedy_tokens(model, PROMPT, 7)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_file_gives_the_logits_of_transformers(tmp_path, family):
    model = saved(tmp_path, family)
    path = write_gguf(tmp_path / "model.gguf", model, "Q5_1")
    assert_logits(pyweb.InferenceSession(path, device="cpu"), model)


YARN = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 20}
SETTINGS = {
    "defaults": ("llama", {"num_key_value_heads": None}),
    "new spelling": ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
    "dynamic": (
        "llama",
        {"max_position_embeddings": 16, "rope_scaling": {"type": "dynamic", "factor": 2.0}},
    ),
    "yarn's options": (
        "llama",
        {"rope_scaling": YARN | {"beta_fast": 2, "beta_slow": 0.3, "truncate": False}},
    ),
    "yarn's mscale": ("llama", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "yarn's attention factor": ("qwen3", {"rope_scaling": YARN | {"attention_factor": 0.7}}),
    "gelu": ("llama", {"hidden_act": "gelu", "tie_word_embeddings": True}),
    "no window": ("mistral", {"sliding_window": None, "head_dim": 8, "hidden_act": "relu"}),
    "window unused": ("qwen2", {"sliding_window": 3, "max_window_layers": 0}),
    "later windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    ),
    "layer types": (
        "qwen3",
        {"use_sliding_window": True, "sliding_window": 3, "attention_bias": True}
        | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "dense layers": (
        "qwen3_moe",
        FAMILIES["qwen3_moe"]
        | {"norm_topk_prob": False, "num_hidden_layers": 4, "decoder_sparse_step": 2}
        | {"mlp_only_layers": [3], "use_sliding_window": True, "sliding_window": 6},
    ),
    "gemma's scale": (
        "gemma3_text",
        {"head_dim": 8, "query_pre_attn_scalar": 3, "attention_bias": True, "sliding_window": 3}
        | {"num_hidden_layers": 6, "tie_word_embeddings": False},
    ),
    "phi's defaults": ("phi3", {}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_is_honoured_as_written_and_as_transformers_saves_it(tmp_path, name):
    model = saved(tmp_path, *SETTINGS[name])
    assert_logits(pyweb.InferenceSession(tmp_path, device="cpu"), model)
    model.config.save_pretrained(tmp_path)
    assert_logits(pyweb.InferenceSession(tmp_path, device="cpu"), model)


def test_a_plain_run_takes_a_past_a_mask_and_positions(tmp_path):
    model, session = saved(tmp_path, "mistral"), pyweb.InferenceSession(tmp_path, device="cpu")
    mask = np.ones_like(BATCH)
    mask[0, :3] = mask[1, 13] = 0
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    first = {"input_ids": BATCH, "attention_mask": mask, "position_ids": positions}
    _, *presents = session.run(None, {name: x[:, :15] for name, x in first.items()})
    pasts = dict(zip([x.name for x in session.get_inputs()[1:]], presents, strict=True))
    later = {name: x[:, 15:] for name, x in first.items()} | {"attention_mask": mask}
    expected = logits_of(model, BATCH, attention_mask=mask, position_ids=positions)
    np.testing.assert_allclose(session.run(None, later | pasts)[0], expected[:, 15:], atol=1e-4)
    with pytest.raises(pyweb.InputError, match="whole past"):
        session.run(None, {"input_ids": BATCH, "past_key_values.0.key": presents[0]})
    with pytest.raises(pyweb.InputError, match=r"attention_mask.*\[2, 22\]"):
        session.run(None, {"input_ids": BATCH, "attention_mask": mask[:, :5]})


def test_each_row_of_a_batch_gets_its_own_tokens_across_the_switch_of_longrope(tmp_path):
    model, prompts = saved(tmp_path, "phi3", dtype=torch.bfloat16), [PROMPT, PROMPT[:3]]
    batch = pyweb.generate_batch(pyweb.InferenceSession(tmp_path), prompts, max_tokens=6, chunk=6)
    assert batch.collect() == [greedy_tokens(model, x, 6) for x in prompts]


def test_whisper_encodes_once_and_decodes_as_transformers_does(tmp_path):
    model, feeds = saved(tmp_path, "whisper"), {"input_features": noise(1, 8, 8)}
    assert_logits(pyweb.InferenceSession(tmp_path, device="cpu"), model, BATCH[:1], **feeds)
    generation = pyweb.generate(pyweb.InferenceSession(tmp_path), PROMPT[:3], feeds=feeds)
    tokens = list(generation)
    assert generation.finish_reason == "context"
    assert tokens == greedy_tokens(model, PROMPT[:3], len(tokens), **feeds)


@pytest.mark.parametrize(("family", "bits"), [("qwen3_moe", 4), ("qwen2", 8)])
def test_quantizing_while_loading_rounds_as_the_gguf_package_does(tmp_path, family, bits):
    model, options = saved(tmp_path, family, dtype=torch.float16), pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.quantize", str(bits))
    session, types = pyweb.InferenceSession(tmp_path, options), gguf.GGMLQuantizationType
    round_matrices(model, lambda name: types[f"Q{bits if 'layers' in name else 8}_0"])
    assert_logits(pyweb.InferenceSession(tmp_path, options, device="cpu"), model)
    size = (tmp_path / "model.safetensors").stat().st_size
    assert explain(session, {"input_ids": BATCH}).weight_bytes < size * (bits + 3) / 16


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q4_0"])
def test_weights_keep_their_size_on_the_gpu_and_a_tied_table_is_held_once(tmp_path, kind):
    model = saved(
        tmp_path, "qwen2", {"tie_word_embeddings": True, "vocab_size": 1024, "num_hidden_layers": 1}
    )
    path = write_gguf(tmp_path / "model.gguf", model, kind)
    session = pyweb.InferenceSession(path)
    assert_logits(session, model, BATCH[:1, :1])
    assert explain(session, {"input_ids": BATCH}).weight_bytes < path.stat().st_size * 1.1


@pytest.mark.parametrize(("variants", "binding"), [("hardware", 2**27), ("software", 2**13)])
def test_experts_on_hardware_and_beyond_a_binding(tmp_path, variants, binding):
    model = saved(tmp_path, "qwen3_moe", FAMILIES["qwen3_moe"] | {"num_hidden_layers": 1})
    path = write_gguf(tmp_path / "model.gguf", model, "Q5_0")
    options, device = pyweb.SessionOptions(), pyweb.Device()
    options.add_session_config_entry("pyweb.variants", variants)
    device._gpu.max_binding = binding
    assert_logits(pyweb.InferenceSession(path, options, device=device), model, BATCH[:1, :2])


@pytest.mark.parametrize("kind", ["BF16", "Q8_0"])
def test_a_table_beyond_a_binding_needs_no_plan_for_each_token(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("pyweb.models._module._LARGEST_SLAB", 60_000)
    settings = {"tie_word_embeddings": True, "vocab_size": 1024, "num_hidden_layers": 1}
    model, device, prompt = saved(tmp_path, "qwen2", settings), pyweb.Device(), [1023, 0, 600]
    path = write_gguf(tmp_path / "model.gguf", model, kind)
    device._gpu.max_binding = 62_000
    session = pyweb.InferenceSession(path, device=device)
    assert list(pyweb.generate(session, prompt, max_tokens=6)) == greedy_tokens(model, prompt, 6)
    assert session.stats.plans_built == 2
    assert explain(session, {"input_ids": [prompt]}).weight_bytes < path.stat().st_size * 1.1
    with pytest.raises(pyweb.InputError, match="1024"):
        list(pyweb.generate(session, [1, 2, 1024]))
