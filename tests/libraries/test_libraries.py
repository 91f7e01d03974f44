"""Libraries that import onnxruntime, unchanged, with and without `pyweb.install`."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from pyweb.host.protos import replace_nodes, with_outputs

import pyweb
from pyweb.dropin.served import Served
from tests.graphs import assert_close, noise
from tests.installing import ROOT
from tests.speech import KOKORO, SAID, record

pytestmark = pytest.mark.libraries
SENTENCES = ["A graphics card runs thousands of threads.", "Let the dough rise.", "Yes"]


@pytest.fixture
def on_both(monkeypatch):
    """Returns a function that gives what some work returns on pyweb, and on onnxruntime."""
    sessions, serve = [], Served._serve
    monkeypatch.setattr(Served, "_serve", lambda *args: sessions.append(args[1]) or serve(*args))

    def run(work):
        theirs = work()
        with pyweb.install("webgpu"):
            ours = work()
        assert sum(session.stats.dispatches for session in sessions) > 0
        assert [node for session in sessions for node in session.stats.host_nodes] == []
        return ours, theirs

    return run


def test_fastembed(on_both):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    assert_close(*on_both(lambda: list(TextEmbedding(name).embed(SENTENCES))), 1e-4)


def test_sentence_transformers(on_both):
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert_close(
        *on_both(lambda: SentenceTransformer(name, backend="onnx").encode(SENTENCES)), 1e-4
    )


@pytest.mark.parametrize("use_io_binding", [False, True])
def test_optimum_classifies(on_both, exported, use_io_binding):
    from optimum.onnxruntime import ORTModelForSequenceClassification, pipeline

    folder = str(exported("distilbert/distilbert-base-uncased-finetuned-sst-2-english"))

    def work():
        options = {"use_io_binding": use_io_binding}
        model = ORTModelForSequenceClassification.from_pretrained(folder, **options)
        return pipeline("text-classification", model=model, tokenizer=folder)(SENTENCES)

    ours, theirs = on_both(work)
    assert ours == [x | {"score": pytest.approx(x["score"], abs=1e-4)} for x in theirs]


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("text-generation", "distilbert/distilgpt2"),
        ("text2text-generation", "google-t5/t5-small"),
    ],
)
def test_optimum_generates(on_both, exported, task, name):
    from optimum.onnxruntime import pipeline

    folder, options = str(exported(name)), {"max_new_tokens": 12, "do_sample": False}
    ours, theirs = on_both(lambda: pipeline(task, model=folder)("The capital of Italy", **options))
    assert ours == theirs


def test_piper(on_both):
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, _ = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # each runtime has its own generator

    def work():
        return [x.audio_float_array for x in PiperVoice.load(path).synthesize(SAID, quiet)]

    assert_close(*on_both(work), 1e-3)


def test_kokoro(on_both, tmp_path):
    """The phases of its harmonic source are chaotic, so both runs get the source of a third.

    test_real_models.py covers that part of the model.
    """
    from kokoro_onnx import Kokoro

    model, voices = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx")), tmp_path / "voices.npz"
    np.savez(voices, seeded=np.tile(noise(1, 256) / 10, (510, 1, 1)))
    path = tmp_path / "model.onnx"

    def speak(model):
        onnx.save(model, path)
        return Kokoro(str(path), str(voices)).create(SAID, "seeded", trim=False)[0]

    unchanged = speak(model)
    name = next(x.input[0] for x in model.graph.node if x.name.endswith("noise_convs.0/Conv"))
    source = speak(with_outputs(model, [name])).reshape(1, 22, -1)  # 11 magnitudes and 11 phases
    replace_nodes(model.graph, [x for x in model.graph.node if name not in x.output])
    model.graph.initializer.append(onnx.numpy_helper.from_array(source, name))
    ours, theirs = on_both(lambda: speak(model))
    assert_close([ours, theirs], [unchanged, unchanged], 1e-4)


def test_onnx_asr(on_both, exported, tmp_path):
    import onnx_asr

    folder, audio = exported("openai/whisper-tiny"), record(tmp_path / "speech.wav")
    ours, theirs = on_both(lambda: onnx_asr.load_model("whisper", folder).recognize(audio))
    assert ours == theirs
    assert SAID in ours.lower()


def test_magika(on_both):
    from magika import Magika

    paths = [ROOT / name for name in ("Makefile", "package.json", "docs/demo.png", "host/cli.py")]
    ours, theirs = on_both(
        lambda: [(x.output.label, x.score) for x in Magika().identify_paths(paths)]
    )
    assert ours == [(label, pytest.approx(score, abs=1e-4)) for label, score in theirs]
