"""Real forks, each in a new interpreter, so that a crash or a hang cannot take the tests along."""

import os
import subprocess
import sys
import textwrap

import onnx
import pytest
from pyweb.host.serve import serving

from tests.graphs import model_of, noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")

PRELUDE = """
import gc, multiprocessing, os, signal, sys, threading
import numpy as np
import pyweb

model, x = sys.argv[1], np.float32([-1, 2])

def is_right(session):
    return session.run(None, {"x": x})[0].tolist() == [0, 2]

def in_a_new_session(_=None):
    return is_right(pyweb.InferenceSession(model, device="webgpu"))

def status_of(work):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.alarm(60)
    sys.exit(work())
"""


@pytest.fixture
def model(tmp_path):
    onnx.save(model_of("y = Relu(x)", {"x": noise(2)}), tmp_path / "relu.onnx")
    return tmp_path / "relu.onnx"


def output_of(script, model, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), str(model)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout.splitlines()


def test_a_pool_works_if_forked_before_the_first_session_and_names_spawn_after_it(model):
    script = """
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(in_a_new_session))
        session = pyweb.InferenceSession(model, device="webgpu")
        value = pyweb.OrtValue.ortvalue_from_numpy(x, "webgpu")
        uses = [
            lambda: is_right(session),
            in_a_new_session,
            pyweb.Device,
            value.numpy,
            lambda: pyweb.OrtValue.ortvalue_from_numpy(x, "webgpu"),
            lambda: is_right(pyweb.InferenceSession(model, device="cpu")),
        ]

        def use(number):
            return uses[number]()

        assert is_right(session)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            for number in range(len(uses)):
                try:
                    print(pool.apply_async(use, [number]).get(60))
                except pyweb.DeviceError as error:
                    print(error)
        print(is_right(session))
    """
    before, *errors, on_cpu, in_parent = output_of(script, model)
    assert [before, on_cpu, in_parent] == ["True"] * 3
    assert ['get_context("spawn")' in error for error in errors] == [True] * 5


def test_a_child_exits_cleanly_and_leaves_the_parent_what_it_holds(model, tmp_path_factory):
    script = """
        sessions = [pyweb.InferenceSession(model, device=pyweb.Device())]
        assert is_right(sessions[0])

        def close():
            sessions.pop().close()
            gc.collect()
            print("closed")

        def hold():
            with sessions[0].device._gpu.exclusive():
                held.set()
                done.wait()

        statuses = [status_of(lambda: 0), status_of(lambda: 7)]
        held, done = threading.Event(), threading.Event()
        threading.Thread(target=hold).start()
        held.wait()
        statuses.append(status_of(close))
        done.set()
        print(statuses, is_right(sessions[0]), len(os.listdir(os.environ["TMPDIR"])))
    """
    downloads = tmp_path_factory.mktemp("downloads")
    with serving(model.parent) as url:
        lines = output_of(script, url + model.name, TMPDIR=str(downloads))
    assert lines == ["closed", "[0, 7, 0] True 0"]
    assert not list(downloads.iterdir())
