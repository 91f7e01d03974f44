"""How a process that uses the GPU starts and ends."""

import os
import subprocess
import sys

import onnx
import pytest

from tests.graphs import model_of, noise

WORKER = """
import itertools, sys, threading, time
import numpy as np
import pyweb

def work(iterations):
    for width in itertools.islice(itertools.count(9), iterations):
        session = pyweb.InferenceSession(sys.argv[1], device="webgpu")
        session.run(None, {"x": np.ones((width, 64), "f4")})
        started.set()
        session = pyweb.InferenceSession(sys.argv[1], device=pyweb.Device())
        session.run(None, {"x": np.ones((width, 64), "f4")})
    print("done")

started = threading.Event()
"""


def run(script, folder, **variables):
    body = "a = MatMul(x, w) b = Softmax(a) y = Sin(b)"
    model = model_of(body, {"x": noise(1)}, {"w": noise(64, 64)}, axes={"x": ["n", 64]})
    onnx.save(model, path := folder / "model.onnx")
    environment = {k: x for k, x in os.environ.items() if k != "XDG_RUNTIME_DIR"} | variables
    command = [sys.executable, "-c", WORKER + script, path]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return process.returncode, process.stdout, process.stderr


@pytest.mark.parametrize("delay", [0.05, 0.2])
def test_exiting_while_a_daemon_thread_compiles(delay, tmp_path):
    script = "threading.Thread(target=work, args=[None], daemon=True).start()\n"
    script += f"started.wait()\ntime.sleep({delay})"
    assert run(script, tmp_path, MESA_SHADER_CACHE_DISABLE="true") == (0, "", "")


def test_a_thread_outlives_the_main_one_and_drivers_print_nothing(tmp_path):
    script = "threading.Thread(target=work, args=[1]).start()"
    assert run(script, tmp_path) == (0, "done\n", "")
