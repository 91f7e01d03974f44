"""`SpeechModel` and `pyweb transcribe`, against transformers' long-form transcription."""

import numpy as np
import pytest
import torch
import transformers
from pyweb.host import subtitles
from pyweb.host.bench.language import built
from pyweb.host.cli import main

import pyweb
from pyweb.text.whisper import log_mel
from tests.installing import run
from tests.speech import SAID, record
from tests.text.helpers import recording

WHISPER = "openai/whisper-tiny"


def features_of(samples, bands):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    options = {"truncation": False, "padding": "longest", "return_tensors": "pt"}
    return extractor(samples, sampling_rate=16000, **options).input_features


def segments_of(original, tokenizer, samples, **options):
    features, end = features_of(samples, original.config.num_mel_bins), original.config.eos_token_id
    with torch.no_grad():
        found = original.generate(features, return_timestamps=True, return_segments=True, **options)
    segments = [
        (x["start"], x["end"], tokenizer.decode(t for t in x["tokens"].tolist() if t < end))
        for x in found["segments"][0]
    ]
    return [(round(float(a), 2), round(float(b), 2), text) for a, b, text in segments if text]


@pytest.mark.parametrize("bands", [80, 128])
def test_the_spectrogram_is_transformers(bands):
    samples = np.concatenate([recording(1.234)[0], np.zeros(700_000, np.float32)])
    np.testing.assert_allclose(log_mel(samples, bands), features_of(samples, bands)[0], atol=1e-3)


@pytest.mark.parametrize(("seed", "language"), [(0, None), (1, "de"), (2, "en")])
def test_a_long_recording_has_transformers_segments(whisper, speech_model, seed, language):
    (samples, file), original = recording(3.3, seed), whisper[1]
    task = "translate" if seed == 1 else "transcribe"
    transcript = speech_model.transcribe(file, language=language, translate=seed == 1)
    wanted = segments_of(original, speech_model.tokenizer, samples, language=language, task=task)
    assert list(transcript) == wanted
    assert wanted[-1][1] > 2.5
    detected = {258: "en", 259: "de"}[
        int(original.detect_language(features_of(samples, 8), num_segment_frames=100))
    ]
    assert (transcript.language, transcript.duration) == (language or detected, 3.3)


def test_what_is_no_recording_is_refused(speech_model, model):
    assert list(speech_model.transcribe(np.zeros(0))) == []
    for audio, options, problem in [
        (b"RIFF nonsense", {}, "no WAV, FLAC, MP3"),
        (b"", {}, "no WAV, FLAC, MP3"),
        (np.zeros((2, 9)), {}, "one channel"),
        (np.zeros(9, np.int16), {}, "floats"),
        (np.zeros(9), {"language": "xx"}, "It knows en, de"),
        (recording(2)[1], {"max_seconds": 1}, "longer than 1 seconds"),
    ]:
        with pytest.raises(pyweb.InputError, match=problem):
            speech_model.transcribe(audio, **options)


def test_subtitles():
    segments = [pyweb.Segment(0, 1.5, " a <b>\n\n--> c"), pyweb.Segment(3599.9996, 3661.02, " d")]
    text, srt, vtt = ("".join(subtitles.pieces(segments, x)) for x in subtitles.FORMATS)
    assert text == "a <b> --> c\nd"
    assert srt == (
        "1\n00:00:00,000 --> 00:00:01,500\na <b> -> c\n\n2\n01:00:00,000 --> 01:01:01,020\nd\n"
    )
    assert vtt == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt; --&gt; c\n\n"
        "01:00:00.000 --> 01:01:01.020\nd\n"
    )


def test_the_commands_print_all_of_it(whisper, speech_model, tmp_path, capsys):
    (path := tmp_path / "é.wav").write_bytes(recording(2.5)[1])
    transcript = speech_model.transcribe(path, language="en")
    wanted = "".join(subtitles.pieces(transcript, "srt"))
    model = [str(whisper[0]), str(path), "--device=cpu"]
    assert main(["transcribe", *model, "--format=srt", "--language=en"]) == 0
    assert main(["generate", *model]) == 0
    assert capsys.readouterr().out == f"{wanted}\n{transcript.text}\n"


@pytest.mark.models
def test_whisper_tiny_hears_more_than_30_seconds(tmp_path):
    import miniaudio

    things = "apple bridge candle garden engine forest window harbour island jacket"
    text = " ".join(
        f"Yesterday we went to see the old {x} near the station." for x in things.split()
    )
    run("flite", "-voice", "rms", "-t", text, "-o", tmp_path / "long.wav")
    samples = np.array(miniaudio.wav_read_file_f32(str(tmp_path / "long.wav")).samples)
    model = pyweb.SpeechModel(f"hf:{WHISPER}")
    transcript = model.transcribe(tmp_path / "long.wav")
    original = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    assert list(transcript) == segments_of(original, model.tokenizer, samples)
    assert (transcript.language, transcript.duration > 30) == ("en", True)
    assert "jacket" in transcript.text


@pytest.mark.models
def test_the_builders_whisper(tmp_path):
    model = pyweb.SpeechModel(built(WHISPER, "fp32"))
    assert SAID in model.transcribe(record(tmp_path / "speech.wav")).read().lower()
