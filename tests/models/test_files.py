"""Opening GGUF files and folders: split, remote, large, damaged and unsupported ones."""

import contextlib
import json
import os
import pickle
import random
import shutil
import struct
import tracemalloc
import types

import gguf
import huggingface_hub.errors
import numpy as np
import pytest
import safetensors.numpy
from pyweb.host.cli import main

import pyweb
from pyweb._waiting import block
from pyweb.ir.primitives import LazyArray
from pyweb.sources.blob import Blob
from pyweb.sources.locate import source_of
from pyweb.sources.source import Source
from tests.decoders import decoder
from tests.gguf_blocks import gguf_matrix
from tests.models.seeded import FAMILIES, PROMPT, logits_of, saved, write_gguf


def logits(model, **options):
    session = pyweb.InferenceSession(model, device="cpu", **options)
    return session.run(["logits"], {"input_ids": [PROMPT]})[0]


def refusal(model, kind=pyweb.Error):
    """Returns the message with which a model is refused, which must be one line."""
    with pytest.raises(kind) as caught:
        pyweb.InferenceSession(model, device="cpu")
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder of safetensors, with a GGUF file in it too."""
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(folder / "model.gguf", saved(folder, "llama", {"num_hidden_layers": 1}), "Q8_0")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def change_config(folder, changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))


def test_sharded_safetensors_and_split_gguf_open_from_a_path_a_url_and_a_pickle(tmp_path, server):
    model = saved(tmp_path, "qwen3", max_shard_size="60KB")
    write_gguf(tmp_path / "my model.gguf", model, split_max_tensors=9)
    first, *others = sorted(tmp_path.glob("*.gguf"))
    assert len(others) == 2 and len(list(tmp_path.glob("*.safetensors"))) > 2
    urls = [f"{server}/config.json", f"{server}/{first.name.replace(' ', '%20')}?v=1"]
    for name in (tmp_path, first, *urls):
        np.testing.assert_allclose(logits(name), logits_of(model, [PROMPT]), atol=1e-4)
    assert "first part" in refusal(others[0], pyweb.ModelError)
    sessions = [pyweb.InferenceSession(x, device="cpu") for x in (tmp_path, first)]
    for path in (others[1], tmp_path / "config.json"):
        path.unlink()
    assert "00003-of-00003" in refusal(first, pyweb.ModelError)
    for session in sessions:
        (found,) = pickle.loads(pickle.dumps(session)).run(["logits"], {"input_ids": [PROMPT]})
        np.testing.assert_allclose(found, logits_of(model, [PROMPT]), atol=1e-4)


def test_a_folders_other_files_are_read_and_a_failure_is_not_taken_for_absence(folder, server):
    (folder / "notes.txt").write_text("some notes")
    for name in (folder, f"{server}/copy/config.json"):
        checkpoint = pyweb.InferenceSession(name, device="cpu")._engine.compiler.graph.checkpoint
        assert block(checkpoint.file("notes.txt")) == b"some notes"
        assert block(checkpoint.file("tokenizer.json")) is None
    with pytest.raises(pyweb.ModelError, match="cannot be downloaded"):
        block(source_of(f"{server}/cut/copy/config.json", None).find("notes.txt"))


def test_a_repositorys_name_opens_its_config(original, tmp_path, monkeypatch):
    snapshot = shutil.copytree(original, tmp_path / "snapshots" / "abc")
    asked = []

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        return snapshot / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    np.testing.assert_array_equal(logits("hf:me/tiny@v2"), logits(original))
    assert asked == [("me/tiny", "config.json", "v2"), ("me/tiny", "model.safetensors", "abc")]


@pytest.mark.parametrize(("status", "is_absent"), [(404, True), (503, False)])
def test_a_mirrors_answer_tells_an_absent_file_from_a_failure(monkeypatch, status, is_absent):
    def download(*arguments, **options):
        cause = OSError()
        cause.response = types.SimpleNamespace(status_code=status)
        raise huggingface_hub.errors.LocalEntryNotFoundError("not cached") from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with contextlib.nullcontext() if is_absent else pytest.raises(pyweb.ModelError):
        assert block(source_of("hf:me/tiny", None).find("tokenizer.json")) is None


def test_the_language_model_of_a_gemma_that_takes_images_opens(tmp_path):
    model = saved(tmp_path, "gemma3_text")
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    tensors = {f"language_model.{name}": x for name, x in tensors.items()}
    tensors["vision_tower.probe"] = np.zeros(4, np.float32)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    text = json.loads((tmp_path / "config.json").read_text())
    config = {"model_type": "gemma3", "text_config": text}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    np.testing.assert_allclose(logits(tmp_path), logits_of(model, [PROMPT]), atol=1e-4)


def test_a_head_that_repeats_the_embedding_table_is_dropped(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    weights = pyweb.InferenceSession(folder, device="cpu")._engine.compiler.graph.weights
    assert weights.keys() == tensors.keys() - {"lm_head.weight"}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba"}, "model_type to 'mamba'.*It knows .*llama"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"hidden_act": "laplace"}, "hidden_act"),
        ({"rope_scaling": {"rope_type": "proportional"}}, "rope_scaling.rope_type"),
        ({"rope_scaling": {"mrope_section": [2, 3, 3]}}, "rope_scaling.mrope_section"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"sliding_window": 4}, "sliding_window"),
        ({"is_causal": False}, "is_causal"),
        ({"num_attention_heads": "4"}, "num_attention_heads"),
        ({"num_attention_heads": 2}, "weights unlike its config"),
        ({"num_hidden_layers": 10**9}, "no tensor for 'model.layers.1"),
        ({"attention_bias": True}, "q_proj.bias"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(folder, changes, named):
    change_config(folder, changes)
    with pytest.raises(pyweb.Error, match=named):
        pyweb.InferenceSession(folder, device="cpu")


def _with_a_lattice(writer):
    kind = gguf.GGMLQuantizationType.IQ2_XXS
    writer.add_tensor("blk.0.more.weight", np.zeros((1, 66), np.uint8), raw_dtype=kind)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda x: x.add_logit_scale(2.0), "llama.logit_scale"),
        (lambda x: x.add_expert_count(8), "llama.expert_count"),
        (lambda x: x.add_causal_attention(False), "llama.attention.causal"),
        (lambda x: x.add_tensor("blk.0.attn_sinks.weight", np.ones(4, "f")), "blk.0.attn_sinks"),
        (lambda x: x.add_string("general.architecture", "rwkv7"), "'rwkv7'. pyweb knows llama"),
        (_with_a_lattice, "IQ2_XXS"),
    ],
)
def test_what_a_gguf_file_needs_and_pyweb_lacks_is_named(tmp_path, change, named):
    path = write_gguf(tmp_path / "m.gguf", saved(tmp_path, "llama", {}), change=change)
    assert named in refusal(path, pyweb.UnsupportedError)


def test_wrong_files_are_told_apart(folder):
    weights, data = folder / "model.safetensors", (folder / "model.safetensors").read_bytes()
    assert "Name its folder" in refusal(weights)
    for content, message in [
        (data[:-4], "cut short"),
        (data[:40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (data.replace(b"[96,64]", b"[96,65]", 1), "do not agree"),
    ]:
        weights.write_bytes(content)
        assert message in refusal(folder, pyweb.ModelError)
    weights.unlink()
    assert "needs model.safetensors" in refusal(folder, pyweb.ModelError)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../secret"}}')
    assert "not inside" in refusal(folder, pyweb.ModelError)
    (folder / "config.json").write_text('{"model_type": ')
    assert "not valid JSON" in refusal(folder, pyweb.ModelError)
    (folder / "page.gguf").write_text("<html>Sign in</html>")
    assert "no GGUF file" in refusal(folder / "page.gguf", pyweb.ModelError)


def test_onnx_is_not_quantized_while_loading():
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.quantize", "4")
    with pytest.raises(pyweb.InputError, match="pyweb quantize"):
        pyweb.InferenceSession(decoder(), options, device="cpu")


def test_a_model_beyond_the_memory_limit_is_refused_as_it_opens(original):
    with pytest.raises(pyweb.OutOfMemoryError, match="gpu_mem_limit"):
        pyweb.InferenceSession(
            original, providers=[("WebGpuExecutionProvider", {"gpu_mem_limit": 9999})]
        )


def test_the_commands_take_a_gguf_file_or_say_why_not(original, tmp_path, capsys):
    model, one_token = str(original / "model.gguf"), ["--dim", "sequence_length=1"]
    assert main(["explain", model, *one_token]) == 0
    assert "self_attn.v_proj" in capsys.readouterr().out
    assert main(["check", model, *one_token]) == 0
    assert "agree with NumPy" in capsys.readouterr().out
    assert main(["quantize", model, "--to", "float16", "-o", str(tmp_path / "out.onnx")]) != 0
    assert "needs an ONNX model" in capsys.readouterr().err


def _mutated(data, header, choose):
    """Returns a file that is cut, or that has some bytes or numbers of its header replaced."""
    if choose.random() < 0.1:
        return data[: choose.randrange(4, choose.choice([header, len(data)]))]
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 2, 5])):
        number = choose.choice(
            [0, 1, 2, 3, 8, 9, 31, 255, 2**16, 2**31, 2**32 - 1, 2**40, 2**64 - 1]
        )
        patch = choose.choice(
            [choose.randbytes(1), *(struct.pack("<Q", number)[:n] for n in (1, 4, 8))]
        )
        at = choose.randrange(4, header)
        data[at : at + len(patch)] = patch
    return bytes(data)


@pytest.mark.parametrize("family", ["qwen3_moe", "phi3", "gemma3_text"])
def test_a_damaged_gguf_file_opens_or_gets_one_line_and_takes_little_memory(tmp_path, family):
    model = saved(tmp_path, family, FAMILIES[family] | {"num_hidden_layers": 1})

    def add_arrays(writer):
        writer.add_token_list(["a", "bc"])
        writer.add_token_scores([0.5, 1.5])

    path = write_gguf(tmp_path / "m.gguf", model, "Q4_0", change=add_arrays)
    data, header, refused = path.read_bytes(), gguf.GGUFReader(path).data_offset, 0
    pyweb.InferenceSession(data, device="cpu")
    rounds = int(os.environ.get("PYWEB_FUZZ", 150))
    tracemalloc.start()
    try:
        for seed in range(rounds):
            try:
                pyweb.InferenceSession(_mutated(data, header, random.Random(seed)), device="cpu")
            except pyweb.Error as error:
                refused += 1
                assert "\n" not in str(error), seed
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert refused > rounds // 2


class _Remote(Source, Blob):
    """A file that is outside the address space, as in a browser. It notes each read's size."""

    def __init__(self, data):
        super().__init__("the model")
        self._data, self.reads = data, []

    size = property(lambda self: len(self._data))

    async def _open(self, location):
        return self

    async def read(self, start, end):
        self.reads.append(end - start)
        return memoryview(self._data[start:end])


def test_a_large_table_streams_to_the_gpu_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr("pyweb.loader.supplier.PIECE", 2**16)
    monkeypatch.setattr("pyweb.frontend.gguf.reader._FIRST_READ", 2**8)
    settings = {"num_hidden_layers": 1, "hidden_size": 256, "tie_word_embeddings": True}
    model, table = saved(tmp_path, "llama", settings), gguf_matrix("q6_k", 8192, 256)
    kind = gguf.GGMLQuantizationType.Q6_K

    def replace_table(writer):
        del writer.tensors[0]["token_embd.weight"]
        writer.add_tensor("token_embd.weight", table, raw_dtype=kind)

    source = _Remote(write_gguf(tmp_path / "m.gguf", model, change=replace_table).read_bytes())
    session = pyweb.InferenceSession(source)
    graph = session._engine.compiler.graph
    assert isinstance(graph.weights["token_embd.weight"], LazyArray)
    (found,) = session.run(["logits"], {"input_ids": [[5000]]})
    assert max(source.reads) <= 2**18 < table.nbytes / 6  # the other matrices are narrower
    model.lm_head.weight.data = model.lm_head.weight.new_tensor(gguf.dequantize(table, kind))
    np.testing.assert_allclose(found, logits_of(model, [[5000]]), atol=1e-3)
