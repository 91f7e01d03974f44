"""From opening a model to its first result, in a new process whose drivers have no cache."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pyweb

from . import peer


def first_result(runner: str, model: bytes | str, feeds: dict[str, Any], *ours: Any) -> float:
    """In seconds. `ours` is the adapter's name and the session's options."""
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawning) as process:
        return process.submit(_timed, folder, runner, model, feeds, *ours).result()


def _timed(
    folder: str, runner: str, model: bytes | str, feeds: dict[str, Any], adapter: str, options: Any
) -> float:
    for name in ("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "XDG_CACHE_HOME"):
        os.environ[name] = folder
    start = time.perf_counter()
    if runner == "pyweb":
        pyweb.InferenceSession(model, options, device=pyweb.Device(adapter)).run(None, feeds)
    else:
        peer.on_webgpu(model).run(None, feeds)
    return time.perf_counter() - start
