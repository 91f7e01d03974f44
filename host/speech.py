"""What Whisper needs beside its models: the features of a recording, and its first tokens."""

import sys
from typing import Any

import numpy as np

import pyweb

from .folders import Folder
from .tools import needing


def features_of(folder: Folder, audio: str) -> Any:
    """Returns the log-mel spectrogram of a WAV, FLAC, MP3 or Vorbis file."""
    with needing("generate"):
        import miniaudio
        from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor.from_pretrained(folder.path)
    rate = extractor.sampling_rate
    try:
        sound = miniaudio.decode_file(audio, miniaudio.SampleFormat.FLOAT32, 1, rate)
    except (miniaudio.MiniaudioError, OSError) as error:
        raise pyweb.InputError(f"{audio!r} is no audio file that can be read: {error}") from None
    if sound.duration > extractor.chunk_length:
        heard = f"only the first {extractor.chunk_length} of its {sound.duration:.0f} seconds"
        print(f"{audio!r}: the model hears {heard}.", file=sys.stderr)
    return extractor(
        np.array(sound.samples), sampling_rate=rate, return_tensors="np"
    ).input_features


def first_tokens(folder: Folder, language: str) -> list[int]:
    """Returns the prompt that asks for a transcript without timestamps."""
    names = ["<|startoftranscript|>", "<|notimestamps|>"]
    if folder.setting("is_multilingual"):
        names[1:1] = [f"<|{language}|>", "<|transcribe|>"]
    vocabulary = folder.tokenizer.get_vocab()
    if missing := [name for name in names if name not in vocabulary]:
        raise pyweb.InputError(
            f"the model has no token {missing[0]}. Is --language a code like en?"
        )
    return [vocabulary[name] for name in names]
