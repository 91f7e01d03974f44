"""Times a cold start, from opening a model to its first result, in new processes."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

# These are imported by name, since pyweb imports them lazily and that is not to be timed.
from pyweb import Device, InferenceSession, SessionOptions

from . import peer

_SHADER_CACHE_VARIABLES = ("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "XDG_CACHE_HOME")


def seconds_to_first_results(
    runner: str, model: bytes | str, feeds: dict[str, Any], *, adapter: str, options: SessionOptions
) -> tuple[float, float]:
    """Times "pyweb" or "peer" with empty shader caches, and then again with those caches filled.

    `adapter` and `options` are pyweb's.
    """
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes,
    ):
        run = partial(
            _open_and_run, runner, model, feeds, adapter=adapter, options=options, cache=folder
        )
        return processes.submit(run).result(), processes.submit(run).result()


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
