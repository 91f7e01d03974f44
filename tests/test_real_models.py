"""The real models beside onnxruntime's CPU provider. `make test-models` runs these."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from pyweb.host.bench.models import MODELS, export, noise, tokens
from pyweb.host.cli import main
from pyweb.host.protos import with_outputs

import pyweb
from tests.graphs import FAMILIES, assert_close, explain, kernels_of, model_of, ort, session_of
from tests.speech import KOKORO, log_mel, with_exact_zeros

pytestmark = pytest.mark.models


def assert_right(session, path, feeds):
    assert_close(session.run(None, feeds), ort(path, feeds), 1e-4)


def assert_lean(session, largest_feeds):
    held = session.stats.gpu_bytes
    found = explain(session, largest_feeds)
    assert held <= 1.2 * (found.weight_bytes + found.live_bytes)


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


FIRST_FOUR = ["minilm", "resnet-50", "mobilenet-v2", "wav2vec2"]


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [(x.name, dynamo) for x in MODELS.values() for dynamo in (False, True) if callable(x.source)],
)
def test_both_exporters_run_wholly_on_the_gpu(name, dynamo):
    path, feeds = MODELS[name].fetch(dynamo), MODELS[name].feeds()
    session = pyweb.InferenceSession(path, strict=True)
    assert_right(session, path, feeds)
    assert session.stats.readbacks == 1


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", FIRST_FOUR)
def test_right_lean_and_wholly_on_the_gpu(name, family):
    path, feeds = MODELS[name].fetch(), MODELS[name].feeds()
    session = session_of(path, family)
    assert_right(session, path, feeds)
    assert (session.stats.host_nodes, session.stats.readbacks) == ((), 1)
    assert_lean(session, feeds)
    assert explain(session, feeds).weight_bytes <= 1.02 * path.stat().st_size


@pytest.mark.parametrize("family", FAMILIES)
def test_minilm_at_every_length_and_batch(family):
    path = MODELS["minilm"].fetch()
    session = session_of(path, family)
    session.run(None, tokens(1, 1))
    one = session.stats
    assert one.dispatches <= 80
    for length in range(1, 129):
        session.run(None, tokens(1, length))
    swept = session.stats
    assert swept.plans_built <= 6
    assert swept.programs_compiled <= 2 * one.programs_compiled
    for length in range(1, 129):
        session.run(None, tokens(1, length))
    again = session.stats
    assert (again.plans_built, again.programs_compiled) == (
        swept.plans_built,
        swept.programs_compiled,
    )
    assert_lean(session, tokens(1, 128))
    for batch in range(1, 9):
        for length in (1, 7, 128):
            feeds = tokens(batch, length)
            feeds["attention_mask"][1:, length // 2 + 1 :] = 0
            assert_right(session, path, feeds)
    assert session.stats.plans_built <= 12
    assert_lean(session, tokens(8, 128))


def test_wav2vec2_at_twenty_lengths():
    path = MODELS["wav2vec2"].fetch()
    session = session_of(path)
    for samples in np.linspace(4000, 64000, 20, dtype=int):
        assert_right(session, path, noise(1, samples))
    assert session.stats.plans_built <= 6
    assert_lean(session, noise(1, 64000))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_both_exporters_reach_the_fused_kernels(tmp_path, dynamo, attention):
    from transformers import AutoModel

    name, path = "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "model.onnx"
    feeds = tokens(2, 16)
    del feeds["token_type_ids"]
    feeds["attention_mask"][1, 9:] = 0
    make = functools.partial(AutoModel.from_pretrained, name, attn_implementation=attention)
    export(make, feeds, {0: "batch", 1: "length"}, path, dynamo)
    session = session_of(path, "software")
    assert_right(session, path, feeds)
    kernels = kernels_of(session, feeds)
    assert (kernels.count("attention/registers"), kernels.count("normalize/serial")) == (6, 13)
    assert len(kernels) <= 60


def test_eight_bit_minilm_keeps_its_meaning_and_its_size():
    path, feeds = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        tokens(2, 32),
    )
    session = pyweb.InferenceSession(path, strict=True)
    ours, theirs = (outputs[0].mean(1) for outputs in (session.run(None, feeds), ort(path, feeds)))
    assert cosines(ours, theirs).min() > 0.99
    assert explain(session, feeds).weight_bytes < 24e6


PHONEMES = {
    "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]]),
    "style": noise(1, 256)["x"] / 10,
    "speed": np.float32([1]),
}


def test_kokoro_is_as_near_to_onnxruntime_as_that_is_to_itself():
    """Its waveform is chaotic, so spectra are compared."""
    path, feeds = hf_hub_download(KOKORO, "onnx/model.onnx"), PHONEMES
    oracle = with_exact_zeros(path)
    spectra = []
    for level in onnxruntime.GraphOptimizationLevel.__members__.values():
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        spectra.append(log_mel(onnxruntime.InferenceSession(oracle, options).run(None, feeds)[0]))
    ours = log_mel(pyweb.InferenceSession(path, strict=True).run(None, feeds)[0])
    apart = max(abs(a - b).mean() for a in spectra for b in spectra)
    distances = [abs(ours - spectrum).mean() for spectrum in spectra]
    print("log-mel distances", distances, "and of onnxruntime from itself", apart)
    assert min(distances) <= apart


def test_quantized_kokoro_agrees_from_each_rounding_to_the_next():
    """One value that rounds the other way changes the whole waveform, in onnxruntime too.

    So the model is cut after each node that rounds, and around the phases of its source. Every
    piece starts from onnxruntime's values.
    """
    path = hf_hub_download(KOKORO, "onnx/model_quantized.onnx")
    model = onnx.load(path)
    kinds = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Atan", "STFT", "CumSum")
    cuts = [x for x in model.graph.node if x.op_type in kinds]
    cuts += [x for x in model.graph.node if x.name.endswith("l_sin_gen/Sin")]
    starts = [name for x in cuts for name in x.output if name]
    ends = list(dict.fromkeys([*(x.input[0] for x in cuts), model.graph.output[0].name]))
    names = list(dict.fromkeys(starts + ends))
    theirs = dict(zip(names, ort(with_outputs(model, names), PHONEMES), strict=True))
    feeds = PHONEMES | {f"{name}'": theirs[name] for name in starts}
    for node in model.graph.node:
        node.input[:] = [f"{name}'" if f"{name}'" in feeds else name for name in node.input]
    for name in starts:
        element = onnx.helper.np_dtype_to_tensor_dtype(theirs[name].dtype)
        fed = onnx.helper.make_tensor_value_info(f"{name}'", element, theirs[name].shape)
        model.graph.input.append(fed)
    ours = pyweb.InferenceSession(with_outputs(model, names), strict=True).run(None, feeds)
    for name, got in zip(names, ours, strict=True):
        if got.dtype == np.uint8:
            steps = abs(got.astype(int) - theirs[name])
            assert steps.max() <= 1 and steps.mean() < 1e-3, name
        else:  # an LSTM rounds at each step, and the sine's argument is in the thousands
            is_loose = "/LSTM_output" in name or "l_sin_gen/Sin" in name
            assert_close([got], [theirs[name]], 1e-2 if is_loose else 1e-4)


def test_torch_tensors_are_inputs():
    import torch

    x = torch.randn(3, 2, requires_grad=True).T
    session = session_of(model_of("y = Neg(x)", noise(2, 3)))
    assert_close(session.run(None, {"x": x}), [-x.detach().numpy()])


@pytest.mark.parametrize("kind", ["int8", "qdq"])
def test_minilm_quantized_here_keeps_its_meaning(kind, tmp_path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    tokenizer.enable_padding()

    def encoded(*texts):
        found = tokenizer.encode_batch(texts)
        ids, mask = np.int64([x.ids for x in found]), np.int64([x.attention_mask for x in found])
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}

    path, target = MODELS["minilm"].fetch(), tmp_path / "small.onnx"
    np.savez(tmp_path / "seen.npz", **encoded("Rain is due on Friday.", "She tuned the old piano."))
    data = ["--calibration" if kind == "qdq" else "-i", str(tmp_path / "seen.npz")]
    assert main(["quantize", str(path), "--to", kind, "-o", str(target), *data]) == 0
    feeds = encoded("How do I bake bread?", "A graphics card runs thousands of threads at once.")
    wanted, *others = (
        (outputs[0] * feeds["attention_mask"][..., None]).sum(1)
        for outputs in (ort(path, feeds), ort(target, feeds), session_of(target).run(None, feeds))
    )
    for got in others:
        assert cosines(got, wanted).min() > 0.99
