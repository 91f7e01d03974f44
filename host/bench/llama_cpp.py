"""Times a GGUF file's prompt and decoding, on pyweb and on llama.cpp's Vulkan back end."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pyweb
from pyweb._cache import cache
from pyweb._files import draft_folder

from ..tools import call
from .language import DECODED_TOKENS, PROMPT, SMOLLM, time_answer
from .measure import Timing
from .outcome import Outcome

_TYPES = ("Q4_0", "Q4_K_M")
_PEER = "llama.cpp"
# llama.cpp takes a software adapter only by number, and would emulate matrix units slowly there.
_ON_SOFTWARE = {"VISIBLE_DEVICES": "0", "DISABLE_COOPMAT": "1", "DISABLE_COOPMAT2": "1"}
_MOST_MEMORY = 12 * 10**9  # bytes of address space, since a software adapter's memory is the host's


def _write_smollm(path: Path) -> None:
    """Writes SmolLM2 in float16, as llama.cpp's converter would."""
    import gguf
    import ml_dtypes  # noqa: F401, which teaches NumPy the weights' type
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(SMOLLM, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    ids, special = tokenizer["model"]["vocab"], {x["id"] for x in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(ids))]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, x in load_file(hf_hub_download(SMOLLM, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring channels
            x = x.reshape(count, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        stored = x.astype(np.float16 if x.ndim > 1 else np.float32)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def smollm_files() -> list[Path]:
    """Returns SmolLM2 as llama-quantize writes it, in each type, from the cache."""
    paths = [cache("models") / f"smollm2-{kind}.gguf" for kind in _TYPES]
    if not all(map(Path.exists, paths)):
        with draft_folder(paths[0].parent) as work:
            _write_smollm(whole := Path(work, "whole.gguf"))
            for kind, path in zip(_TYPES, paths, strict=True):
                call("llama-quantize", whole, Path(work, kind), kind)
                Path(work, kind).replace(path)
    return paths


def _peer_timings(path: Path, device: pyweb.Device, repeats: int) -> tuple[Timing, Timing]:
    """Returns llama.cpp's times for the prompt, and for a token. It warms up by itself."""
    command = ["llama-bench", "-m", str(path), "-ngl", "999", "-r", str(repeats), "-o", "json"]
    command += ["-p", str(len(PROMPT)), "-n", str(DECODED_TOKENS)]
    environment = dict(os.environ)
    if device.is_software:
        environment = {f"GGML_VK_{k}": x for k, x in _ON_SOFTWARE.items()} | environment
        if sys.platform == "linux":
            command = ["prlimit", f"--as={_MOST_MEMORY}", *command]
    prompt, tokens = json.loads(call(*command, environment=environment))
    used = prompt["gpu_info"]
    if "Vulkan" not in prompt["backends"] or not used or used.split(" (")[0] not in device.name:
        raise pyweb.Error(f"it uses {prompt['backends']} on {used or 'no GPU'}, not this adapter")
    return (
        Timing.of([ns / 1e6 for ns in prompt["samples_ns"]]),
        Timing.of([ns / 1e6 / DECODED_TOKENS for ns in tokens["samples_ns"]]),
    )


def _are_likeliest(tokens: list[int], path: Path) -> bool:
    """Returns whether each token is the likeliest on NumPy, or within rounding of it."""
    session = pyweb.InferenceSession(path, device="cpu")
    (logits,) = session.run(["logits"], {"input_ids": [PROMPT + tokens[:-1]]})
    rows: Any = logits[0, -len(tokens) :]
    return bool((rows.max(1) - rows[range(len(tokens)), tokens] < 0.02).all())


def compare(
    path: Path, device: pyweb.Device, options: pyweb.SessionOptions, repeats: int
) -> list[Outcome]:
    """Returns a file's outcomes for reading a prompt, and for decoding a token."""
    prefill = Outcome(f"{path.stem}, {len(PROMPT)}-token prompt", peer=_PEER)
    decode = Outcome(f"{path.stem}, a token", peer=_PEER)
    with pyweb.InferenceSession(path, options, device=device) as session:
        warm_up, *answers = (
            time_answer(pyweb.generate(session, PROMPT, max_tokens=DECODED_TOKENS + 1))
            for _ in range(1 + repeats)
        )
    try:
        prefill.timings["peer"], decode.timings["peer"] = _peer_timings(path, device, repeats)
    except pyweb.Error as error:
        prefill.record_failure("peer", error)
    if all(x.tokens == warm_up.tokens for x in answers) and _are_likeliest(warm_up.tokens, path):
        prefill.timings["pyweb"] = Timing.of([x.prompt_ms for x in answers])
        decode.timings["pyweb"] = Timing.of([x.token_ms for x in answers])
    else:
        prefill.problems["pyweb"] = "gives other tokens than NumPy"
    return [prefill, decode]
