"""Measures how long Python is busy, and not waiting, in a warm run. This file runs in Pyodide."""

import json
import statistics
import time
from collections.abc import Coroutine, Generator
from typing import Any

import pyweb
from pyweb.api.cases import decode


class _BusySeconds:
    """Awaits a coroutine, and returns the seconds spent inside it, between its waits."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, float]:
        busy = 0.0
        while True:
            start = time.perf_counter()
            try:
                waiting = self._coroutine.send(None)
            except StopIteration:
                return busy + time.perf_counter() - start
            busy += time.perf_counter() - start
            yield waiting


async def milliseconds(url: str, feeds_json: str, repeats: int) -> float:
    """Returns Python's median time in a run, after two runs that warm up."""
    feeds = {name: decode(x) for name, x in json.loads(feeds_json).items()}
    with await pyweb.InferenceSession.create(url, device="webgpu") as session:
        times = [await _BusySeconds(session.run_async(None, feeds)) for _ in range(2 + repeats)]
    return 1e3 * statistics.median(times[2:])
