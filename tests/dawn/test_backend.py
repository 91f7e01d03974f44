"""Which backend is used, and what only Dawn can do. `make test-dawn` runs this folder."""

import os
import subprocess
import sys

import onnx
import pytest

import pyweb
from pyweb.api.inspection import adapters
from tests.graphs import assert_close, model_of, noise, ort, session_of

pytestmark = pytest.mark.dawn


@pytest.mark.parametrize(("chosen", "library"), [("", "Dawn"), ("dawn", "Dawn"), ("wgpu", "wgpu")])
def test_dawn_is_used_where_it_is_installed_unless_the_variable_says_otherwise(
    chosen, library, monkeypatch
):
    monkeypatch.setenv("PYWEB_BACKEND", chosen)
    assert {x.library for x in adapters()} == {library}
    feeds = {"x": noise(3, 5)}
    model = model_of("y = Softmax(x)", feeds)
    assert_close(session_of(model, device=pyweb.Device()).run(None, feeds), ort(model, feeds))


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("PYWEB_BACKEND", "vulkan")
    with pytest.raises(pyweb.DeviceError, match='Use "wgpu" or "dawn"'):
        pyweb.Device()


@pytest.mark.parametrize("package", ["wgpu", "wgpudawn"])
def test_an_applications_device_may_be_of_either_library(package):
    own = __import__(package).gpu.request_adapter_sync().request_device_sync()
    feeds = {"x": noise(3, 5)}
    model = model_of("y = Softmax(x)", feeds)
    session = session_of(model, device=pyweb.Device.wrap(own))
    assert_close(session.run(None, feeds), ort(model, feeds))


RESET = """
import sys, time
import numpy as np
import pyweb

session = pyweb.InferenceSession(sys.argv[1], device="webgpu")

def run(size):
    try:
        (y,) = session.run(None, dict.fromkeys("ab", np.ones((size, size), "f4")))
        return np.unique(y)
    except pyweb.DeviceLostError:
        # A reset stops a real GPU. Lavapipe only reports one, and goes on with its dispatch.
        used = -1.0
        while time.process_time() - used > 0.005:
            used = time.process_time()
            time.sleep(0.5)
        return "lost"

print(run(1500))
# On a busy machine the watchdog may end a small run too.
print(next(y for y in map(run, [8] * 100) if not isinstance(y, str)))
"""


def test_a_reset_is_an_error_and_the_next_run_is_right(tmp_path):
    """Mesa's drivers lose their device when a wait takes longer than MESA_VK_MAX_TIMEOUT."""
    axes = {"a": ["m", "k"], "b": ["k", "n"]}
    model = model_of("y = MatMul(a, b)", {"a": noise(1), "b": noise(1)}, axes=axes)
    onnx.save(model, path := tmp_path / "model.onnx")
    process = subprocess.run(
        [sys.executable, "-c", RESET, path],
        env=os.environ | {"MESA_VK_MAX_TIMEOUT": "50"},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout) == (0, "lost\n[8.]\n"), process.stderr
