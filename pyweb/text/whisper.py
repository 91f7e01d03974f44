"""Whisper's spectrogram, its rules for timestamps, and the segments that its tokens make.

They are those of transformers' long-form transcription, without its optional fallbacks.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyweb.ir.dtypes import Array

RATE = 16000  # samples a second
HOP = 160  # samples from one frame to the next
FRAMES_A_TIMESTAMP = 2
_WINDOW = 400  # samples of a frame
_FRAMES_AT_ONCE = 4096


def _mel_filters(bands: int) -> Array:
    """Returns triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(_WINDOW, 1 / RATE)[:, None]
    slopes = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    filters: Array = np.maximum(slopes, 0) * 2 / (high - low)
    return filters


def log_mel(samples: Array, bands: int) -> Array:
    """Returns the spectrogram of a whole recording, as float32 [bands, frames]."""
    padded = np.pad(samples, _WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::HOP][:-1]
    window, filters = np.hanning(_WINDOW + 1)[:-1], _mel_filters(bands)
    logs = np.empty((bands, len(frames)), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        power = abs(np.fft.rfft(frames[start : start + _FRAMES_AT_ONCE] * window)) ** 2
        logs[:, start : start + _FRAMES_AT_ONCE] = np.log10(np.maximum(power @ filters, 1e-10)).T
    features: Array = (np.maximum(logs, logs.max() - 8) + 4) / 4
    return features


class Stretch(NamedTuple):
    """The tokens of a segment, between two frames of its window."""

    start: int
    end: int
    tokens: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Whisper's rules for which token may follow.

    Tokens below `end` are text, and those from `first_time` on are timestamps.
    """

    end: int
    first_time: int
    latest_start: int | None  # the last timestamp that may come first
    suppressed: Sequence[int]
    suppressed_first: Sequence[int]

    def apply(self, answer: Sequence[int], logits: Array) -> None:
        """Bans what may not follow. Timestamps grow, and come in pairs between segments."""
        first, banned = self.first_time, [*self.suppressed, self.first_time - 1]
        banned += [] if answer else self.suppressed_first
        logits[[token for token in banned if token < len(logits)]] = -np.inf
        if not answer:
            logits[:first] = -np.inf
            if self.latest_start is not None:
                logits[first + self.latest_start + 1 :] = -np.inf
            return
        has_closed = len(answer) > 1 and answer[-2] < first <= answer[-1]
        logits[first : max(answer) + (not has_closed)] = -np.inf
        if has_closed:
            logits[: self.end] = -np.inf
        elif answer[-1] >= first:
            logits[first:] = -np.inf
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    def stretches(self, tokens: Sequence[int], frames: int) -> tuple[list[Stretch], int]:
        """Returns the segments in a window of `frames` frames, and how many frames they consume.

        A segment that the window's end cuts off is left to the next window.
        """

        def frame(token: int) -> int:
            return (token - self.first_time) * FRAMES_A_TIMESTAMP

        is_time = [token >= self.first_time for token in tokens]
        cuts = [i for i in range(1, len(tokens)) if is_time[i - 1] and is_time[i]]
        if not cuts:
            return [Stretch(0, max([0, *map(frame, tokens)]) or frames, tokens)], frames
        is_whole = is_time[-2:] == [False, True]
        bounds = itertools.pairwise([0, *cuts, *[len(tokens)] * is_whole])
        found = [Stretch(frame(tokens[a]), frame(tokens[b - 1]), tokens[a:b]) for a, b in bounds]
        return found, frames if is_whole else found[-1].end
