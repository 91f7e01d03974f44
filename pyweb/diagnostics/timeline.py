"""Runs and their dispatches in Chrome's trace format, which Perfetto opens."""

import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyweb.errors import Error
from pyweb.runtime.replay import Timing

_MOST_EVENTS = 10**6


class Timeline:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._events: list[dict[str, Any]] = []

    def add(self, tag: str, start: float, seconds: float, timings: Sequence[Timing] | None) -> None:
        """The device has a clock of its own. Its last dispatch is drawn as ending with the run."""
        if len(self._events) > _MOST_EVENTS:
            return
        self._event("Session", "model_run", 0, start, seconds, {"tag": tag})
        shift = start + seconds - max((x.start + x.seconds for x in timings or ()), default=0)
        for x in timings or ():
            nodes = list(dict.fromkeys(y for node in x.dispatch.nodes for y in node.originals))
            arguments = {
                "op_name": " ".join(node.op_type for node in nodes),
                "nodes": [node.name for node in nodes],
                "operations": x.operations,
                "bytes": x.bytes,
            }
            name = f"{x.dispatch.kernel}/{x.dispatch.variant}"
            self._event("Node", name, 1, x.start + shift, x.seconds, arguments)

    def _event(
        self, kind: str, name: str, track: int, start: float, seconds: float, args: dict[str, Any]
    ) -> None:
        times = {"ts": 1e6 * (start - self._start), "dur": 1e6 * seconds}
        place = {"ph": "X", "pid": 0, "tid": track}
        self._events.append({"cat": kind, "name": name, **place, **times, "args": args})

    def text(self) -> str:
        return json.dumps(self._events) + "\n"

    def save(self, stem: str) -> str:
        """Under a name that no file has yet."""
        paths = (Path(f"{stem}{f'_{n}' * bool(n)}.json") for n in itertools.count())
        path = next(path for path in paths if not path.exists())
        try:
            path.write_text(self.text(), "utf-8")
        except OSError as error:
            raise Error(
                f"the profile cannot be written to {str(path)!r}: {error.strerror}."
            ) from None
        return str(path)
