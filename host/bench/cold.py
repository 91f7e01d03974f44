"""Times the way from opening a model to its first result, in a new process."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

# These are imported by name, since pyweb imports them lazily and that is not to be timed.
from pyweb import Device, InferenceSession, SessionOptions

from . import peer

_SHADER_CACHE_VARIABLES = ("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "XDG_CACHE_HOME")


def seconds_to_first_result(
    runner: str, model: bytes | str, feeds: dict[str, Any], *, adapter: str, options: SessionOptions
) -> float:
    """Times "pyweb" or "peer" with empty shader caches. `adapter` and `options` are pyweb's."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as process:
        timing = process.submit(
            _open_and_run, runner, model, feeds, adapter=adapter, options=options, cache=folder
        )
        return timing.result()


def _open_and_run(
    runner: str,
    model: bytes | str,
    feeds: dict[str, Any],
    *,
    adapter: str,
    options: SessionOptions,
    cache: str,
) -> float:
    for name in _SHADER_CACHE_VARIABLES:
        os.environ[name] = cache
    start = time.perf_counter()
    if runner == "pyweb":
        InferenceSession(model, options, device=Device(adapter)).run(None, feeds)
    else:
        peer.on_webgpu(model).run(None, feeds)
    return time.perf_counter() - start
