"""`generate` on T5 and Whisper as Optimum exports them, beside onnxruntime."""

import wave

import numpy as np
import onnxruntime
import pytest

import pyweb
from tests.speech import record

pytestmark = pytest.mark.libraries


def translation(folder, tmp_path):
    from transformers import AutoTokenizer

    text = "Translate to German: The weather is very nice this morning, so we walk to the station."
    return [0], dict(AutoTokenizer.from_pretrained(folder)(text, return_tensors="np"))


def transcription(folder, tmp_path):
    from transformers import WhisperFeatureExtractor

    with wave.open(record(tmp_path / "speech.wav")) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    return [50258, 50259, 50359, 50363], dict(
        extractor(audio, sampling_rate=16000, return_tensors="np")
    )


@pytest.mark.parametrize(
    ("name", "request_for"),
    [("google/flan-t5-small", translation), ("openai/whisper-tiny", transcription)],
)
def test_greedy_tokens_are_onnxruntimes(exported, tmp_path, name, request_for):
    folder = exported(name)
    start, feeds = request_for(folder, tmp_path)
    paths = [folder / f"{x}.onnx" for x in ("encoder_model", "decoder_model")]
    encoder, decoder = map(onnxruntime.InferenceSession, paths)
    given = {"encoder_hidden_states": encoder.run(None, feeds)[0]}
    if "attention_mask" in feeds:
        given["encoder_attention_mask"] = feeds["attention_mask"]
    tokens = list(start)
    for _ in range(16):
        (logits,) = decoder.run(["logits"], given | {"input_ids": np.array([tokens], np.int64)})
        tokens.append(int(logits[0, -1].argmax()))
    paths += [folder / f"{x}.onnx" for x in ("decoder_with_past_model", "decoder_model_merged")]
    encoder, first, later, merged = (pyweb.InferenceSession(x, strict=True) for x in paths)
    options = {"encoder": encoder, "feeds": feeds, "max_tokens": 16}
    assert start + list(pyweb.generate(merged, start, **options)) == tokens
    assert start + list(pyweb.generate(first, start, with_past=later, **options)) == tokens
    print([x.stats for x in (later, merged)])
    assert merged.stats.plans_built <= 4
    assert merged.stats.readbacks == 16
