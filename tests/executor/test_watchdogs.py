"""Long work is cut into short submissions, and work that a driver drops is never taken as done."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from pyweb.host.doctor.recurrent_layers import recurrent

import pyweb
from pyweb.devices.native import queue
from pyweb.executor import submissions
from tests.graphs import FAMILIES, assert_close, model_of, noise, ort, session_of

FEEDS = {"t0": noise(3, 16)}
LAYERS = 300
DEEP = model_of(
    " ".join(f"p{i} = MatMul(t{i}, w) t{i + 1} = Sin(p{i})" for i in range(LAYERS)),
    FEEDS,
    {"w": np.eye(16, dtype=np.float32)[::-1]},
    [f"t{LAYERS}"],
)


@pytest.fixture
def submitted(monkeypatch):
    """The dispatches of each submission from now on."""
    seen, submit = [], queue.Queue.submit

    def spy(self, commands, after=()):
        seen.append([x for x in commands if isinstance(x, queue.Command)])
        return submit(self, commands, after)

    monkeypatch.setattr(queue.Queue, "submit", spy)
    return seen


def test_the_gpu_starts_on_a_deep_model_before_all_of_it_is_encoded(submitted):
    assert_close(session_of(DEEP).run(None, FEEDS), ort(DEEP, FEEDS), 1e-4)
    first, rest = (len(x) for x in submitted if x)
    assert first < rest == LAYERS - first


def test_one_long_dispatch_is_cut_within_the_budget(monkeypatch, submitted):
    monkeypatch.setattr(submissions, "MOST_WORK", budget := 2**26)
    a, b = noise(1024, 128), noise(128, 1024)
    session = session_of(model_of("y = MatMul(a, b)", {"a": a}, {"b": b}))
    assert_close(session.run(None, {"a": a}), [a @ b])
    assert len([x for x in submitted if x]) >= 2 * a.size * b.shape[1] / budget
    assert max(sum(x.x * x.y for x in each) for each in submitted) == 256


@pytest.mark.parametrize("family", FAMILIES)
def test_slices_of_every_size_and_of_passes_give_the_same_result(family, monkeypatch, submitted):
    monkeypatch.setattr(submissions, "MOST_WORK", 2**20)
    axes = {"x": ["n", 40]}
    model = model_of("r = Relu(x) y = Softmax(r)", {"x": noise(1, 40)}, axes=axes)
    session = session_of(model, family)
    for rows in (50_000, 300, 50_001, 17_000):
        feeds = {"x": noise(rows, 40)}
        assert_close(session.run(None, feeds), ort(model, feeds))
    assert len(submitted) > 8
    body, feeds, constants, *_ = recurrent(
        "GRU", "linear_before_reset = 0", size=35, steps=3, batch=400
    )
    model = model_of(body, feeds, constants)
    assert_close(
        session_of(model, f"{family}, recurrence=split").run(None, feeds), ort(model, feeds)
    )


class Aborting:
    """A backend's `submit`, on a driver that drops a command buffer in silence, as Metal may."""

    def __init__(self, gpu, *, after):
        self._submit, self._left = gpu._backend.submit, after
        self._nothing = gpu._device.create_command_encoder().finish()

    def __call__(self, handle, commands):
        self._left -= 1
        return self._submit(handle, self._nothing._internal if self._left == -1 else commands)


@pytest.mark.parametrize("stays_on_the_gpu", [False, True])
@pytest.mark.parametrize("dropped", [0, 1])
def test_an_aborted_submission_never_gives_the_last_outputs(dropped, stays_on_the_gpu, monkeypatch):
    session, other = session_of(DEEP, device=pyweb.Device()), {"t0": noise(3, 16, seed=1)}
    session.run_with_ort_values(None, FEEDS)
    session.run(None, FEEDS)
    gpu = session.device._gpu
    monkeypatch.setattr(gpu._backend, "submit", Aborting(gpu, after=dropped))
    with pytest.raises(pyweb.DeviceLostError, match="did not finish"):
        if stays_on_the_gpu:
            session.run_with_ort_values(None, other)[0].numpy()
        else:
            session.run(None, other)
    assert_close(session.run(None, other), ort(DEEP, other), 1e-4)


WORKER = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pyweb.host.cli import main

with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
    try:
        worker.submit(main, ["run", sys.argv[1]]).result()
    except BrokenProcessPool:
        print("only the worker ended")
"""


@pytest.mark.wgpu
def test_on_wgpu_a_reset_ends_the_process_as_the_manual_says(tmp_path):
    """Mesa's drivers lose their device when a wait takes longer than MESA_VK_MAX_TIMEOUT."""
    model = model_of("y = MatMul(a, b)", {"a": noise(256, 1024)}, {"b": noise(1024, 1024)})
    onnx.save(model, path := tmp_path / "model.onnx")
    options = {
        "env": os.environ | {"MESA_VK_MAX_TIMEOUT": "5", "RUST_BACKTRACE": "0"},
        "capture_output": True,
        "text": True,
        "cwd": tmp_path,
    }
    alone = subprocess.run([sys.executable, "-m", "pyweb.host", "run", path], **options)
    assert (alone.returncode, "device is lost" in alone.stderr) == (-signal.SIGABRT, True)
    guarded = subprocess.run([sys.executable, "-c", WORKER, path], **options)
    assert (guarded.returncode, guarded.stdout) == (0, "only the worker ended\n")
