"""`SpeechModel`: transcribes recordings of any length with Whisper."""

import array
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pyweb._waiting import block, wait
from pyweb.api.text_model import TextModel
from pyweb.errors import InputError, ModelError
from pyweb.generation.request import chooser_for, row_for
from pyweb.ir.dtypes import Array
from pyweb.text import whisper

Audio = str | os.PathLike[str] | bytes | Array

_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_ENGLISH_END = 50256  # the models that know only English have one token fewer before their end
_MOST_TOKENS = 448


class Segment(NamedTuple):
    """Some speech, and its start and end in seconds."""

    start: float
    end: float
    text: str


class SpeechModel(TextModel):
    """Whisper with its tokenizer: a folder or an hf: name, of safetensors or of ONNX files."""

    def transcribe(
        self,
        audio: Audio,
        *,
        language: str | None = None,
        translate: bool = False,
        max_seconds: float = math.inf,
    ) -> "Transcript":
        """Returns the segments of a recording, as they are recognized.

        `audio` is a WAV, FLAC, MP3 or Vorbis file, its bytes, or one channel of floats at 16 kHz.
        Without a `language` such as "en", it is detected. `translate` gives English. A recording
        of more than `max_seconds` is refused.
        """
        if not self.takes_speech:
            raise InputError("this model takes no speech. Use one like hf:openai/whisper-tiny.")
        languages = self._languages()
        if language is not None and language not in (languages or ["en"]):
            known = ", ".join(languages or ["en"])
            raise InputError(f"the model has no language {language!r:.40}. It knows {known}.")
        if translate and not languages:
            raise InputError("the model knows only English, and so cannot translate.")
        start = [[self._token("startoftranscript")]]
        if languages:
            start.append([languages[language]] if language else list(languages.values()))
            start.append([self._token("translate" if translate else "transcribe")])
        return Transcript(
            self, _samples(audio, max_seconds), start, language if languages else "en"
        )

    def _token(self, name: str) -> int:
        if (token := self.tokenizer.token_id(f"<|{name}|>")) is None:
            raise ModelError(f"the model's tokenizer has no token <|{name}|>, as Whisper's has.")
        return token

    def _languages(self) -> dict[str, int]:
        """Returns the token of each language's code. A model for English alone takes none."""
        is_multilingual = self._files.setting("is_multilingual")
        if is_multilingual is False or self._token("endoftext") == _ENGLISH_END:
            return {}
        names = {self.tokenizer.token_text(x): x for x in sorted(self.tokenizer.special_tokens)}
        return {found[1]: x for name, x in names.items() if (found := _LANGUAGE.fullmatch(name))}

    def _rules(self) -> whisper.Rules:
        setting = self._files.setting
        return whisper.Rules(
            end=self._token("endoftext"),
            first_time=self._token("notimestamps") + 1,
            latest_start=setting("max_initial_timestamp_index"),
            suppressed=setting("suppress_tokens") or [],
            suppressed_first=setting("begin_suppress_tokens") or [],
        )

    def _window_shape(self) -> tuple[int, int]:
        """Returns the bands and the frames that the encoder takes."""
        inputs = (self._models.encoder or self._models.first.engine).signature.inputs
        shape = next(x.shape for x in inputs if x.name == self._audio_input) or (None,) * 3
        bands, frames = (x if isinstance(x, int) else None for x in shape[1:])
        return bands or self._files.setting("num_mel_bins") or 80, frames or 3000

    async def _decode(
        self, window: Array, start: Sequence[Sequence[int]], rules: whisper.Rules
    ) -> list[int]:
        """Returns a window's tokens.

        The first ones are chosen from the lists in `start`, one from each.
        """

        def hook(tokens: list[int], logits: Array) -> None:
            if len(tokens) >= len(start):
                rules.apply(tokens[len(start) :], logits)
            else:
                logits[np.isin(np.arange(len(logits)), start[len(tokens)], invert=True)] = -np.inf

        prompt = [x[0] for x in (start if all(len(x) == 1 for x in start) else start[:1])]
        options = self._files.generation_options()
        options |= {"suppress_tokens": (), "begin_suppress_tokens": ()}  # these are in the rules
        row = row_for(
            self._models,
            prompt,
            chooser=chooser_for(self._models, stop=rules.end, process_logits=hook, **options),
            feeds={str(self._audio_input): window[None]},
            max_tokens=(self.context or _MOST_TOKENS) - len(prompt),
            context=self.context,
            seed=None,
        )
        self._streams.add(row)
        try:
            await self._streams.token(row, row.left)
        finally:
            self._streams.drop(row)
        return row.tokens


def _samples(audio: Any, max_seconds: float) -> Array:
    """Returns one channel at Whisper's rate."""
    most = max_seconds * whisper.RATE
    if isinstance(audio, bytes):
        audio = _decoded(audio, "the audio", most)
    elif isinstance(audio, str | os.PathLike):
        audio = _decoded(Path(audio).read_bytes(), repr(os.fspath(audio)), most)
    samples = np.asarray(audio)
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise InputError("audio must be a file, or one channel of finite floats at 16 kHz.")
    if len(samples) > most:
        raise InputError(f"the recording is longer than {max_seconds:g} seconds.")
    return samples.astype(np.float32, copy=False)


def _decoded(data: bytes, name: str, most: float) -> "array.array[float]":
    """Returns the samples of a file, but stops once it has more than `most`."""
    import miniaudio

    samples = array.array("f")
    try:
        for part in miniaudio.stream_memory(data, miniaudio.SampleFormat.FLOAT32, 1, whisper.RATE):
            samples += part
            if len(samples) > most:
                break
    except miniaudio.MiniaudioError:
        raise InputError(f"{name} is no WAV, FLAC, MP3 or Vorbis file, or is damaged.") from None
    return samples


class Transcript:
    """A stream of segments, for `for` or `async for`. `segments` has all of them so far.

    `duration` is in seconds. A `language` that is detected is known with the first segment.
    """

    def __init__(
        self, model: SpeechModel, samples: Array, start: list[list[int]], language: str | None
    ) -> None:
        self.duration, self.language = len(samples) / whisper.RATE, language
        self.segments: list[Segment] = []
        self._model, self._start, self._rules = model, start, model._rules()
        self._samples, self._features = samples, np.empty((0, 0), np.float32)
        self._frame, self._frames, self._given = 0, len(samples) // whisper.HOP, 0

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    def read(self) -> str:
        """Runs to the end, and returns the whole text."""
        for _ in self:
            pass
        return self.text

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        if segment := block(self._next(), instead="async for"):
            return segment
        raise StopIteration

    async def __anext__(self) -> Segment:
        if segment := await self._next():
            return segment
        raise StopAsyncIteration

    async def _next(self) -> Segment | None:
        while self._given == len(self.segments):
            if self._frame >= self._frames:
                return None
            await self._hear_a_window()
        self._given += 1
        return self.segments[self._given - 1]

    async def _hear_a_window(self) -> None:
        model, first, (bands, size) = self._model, self._frame, self._model._window_shape()
        if not self._features.size:
            # A short recording is filled with silence, and the end of a long one with zeros.
            padded = np.pad(self._samples, (0, max(size * whisper.HOP - len(self._samples), 0)))
            self._features = await wait(whisper.log_mel, padded, bands)
        window = self._features[:, first : first + size]
        window = np.pad(window, [(0, 0), (0, size - window.shape[1])])
        tokens = await model._decode(window, self._start, self._rules)
        self._start = [[token] for token in tokens[: len(self._start)]]
        self.language = self.language or model.tokenizer.token_text(tokens[1])[2:-2]
        answer, frames = tokens[len(self._start) :], min(size, self._frames - first)
        stretches, settled = self._rules.stretches(answer, frames)
        for x in stretches:
            if text := model.tokenizer.decode(t for t in x.tokens if t < self._rules.end):
                start, end = ((first + n) * whisper.HOP / whisper.RATE for n in (x.start, x.end))
                self.segments.append(Segment(start, end, text))
        self._frame += settled
