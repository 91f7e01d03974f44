"""Runs and their dispatches in Chrome's trace format, which Perfetto opens."""

import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyweb._files import exclusively, replacing
from pyweb.errors import Error
from pyweb.executor.timing import Timing

_MOST_EVENTS = 10**6


class Timeline:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._events: list[dict[str, Any]] = []

    def add(
        self, timings: Sequence[Timing], *, start: float, seconds: float, tag: str = ""
    ) -> None:
        """Adds a run. The device has a clock of its own, so its last dispatch is put at the end."""
        if len(self._events) > _MOST_EVENTS:
            return
        self._add_event("Session", "model_run", start=start, seconds=seconds, args={"tag": tag})
        timings = [x for x in timings if x.is_valid]
        shift = start + seconds - max((x.start + x.seconds for x in timings), default=0)
        for x in timings:
            args = {
                "op_name": " ".join(op_type for op_type, _ in x.dispatch.nodes),
                "nodes": [name for _, name in x.dispatch.nodes],
                "operations": x.operations,
                "bytes": x.bytes,
            }
            name = f"{x.dispatch.kernel}/{x.dispatch.variant}"
            self._add_event("Node", name, start=x.start + shift, seconds=x.seconds, args=args)

    def _add_event(
        self, kind: str, name: str, *, start: float, seconds: float, args: dict[str, Any]
    ) -> None:
        times = {"ts": 1e6 * (start - self._start), "dur": 1e6 * seconds}
        track = {"ph": "X", "pid": 0, "tid": 0 if kind == "Session" else 1}
        self._events.append({"cat": kind, "name": name, **track, **times, "args": args})

    def text(self) -> str:
        return json.dumps(self._events) + "\n"

    def save(self, stem: str) -> str:
        """Writes the trace under a name that no file has yet, and returns its path."""
        paths = (Path(f"{stem}_{n}.json" if n else f"{stem}.json") for n in itertools.count())
        path = next(paths)
        try:
            with exclusively(path.parent):
                while path.exists():
                    path = next(paths)
                with replacing(path) as file:
                    file.write(self.text().encode())
        except OSError as error:
            raise Error(
                f"the profile cannot be written to {str(path)!r}: {error.strerror}."
            ) from None
        return str(path)
