"""Writes the segments of a transcript as text, or as subtitles in SRT or WebVTT."""

import html
from collections.abc import Iterable, Iterator

import pyweb

FORMATS = "text", "srt", "vtt"


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def pieces(segments: Iterable[pyweb.Segment], form: str) -> Iterator[str]:
    """Yields a file's text, segment by segment, without its last line break."""
    if form == "vtt":
        yield "WEBVTT\n"
    spoken = (x for x in segments if x.text.strip())
    for index, (start, end, text) in enumerate(spoken):
        line = " ".join(text.split())  # an empty line would end a cue
        if form == "vtt":
            yield f"\n{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(line, False)}\n"
        elif form == "srt":
            cue = f"{index + 1}\n{_clock(start, ',')} --> {_clock(end, ',')}\n"
            yield "\n" * bool(index) + cue + line.replace("-->", "->") + "\n"
        else:
            yield "\n" * bool(index) + line
