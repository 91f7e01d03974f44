"""Little memory, a lost device, endless loops, and leaks."""

import asyncio
import gc
import signal
import sys
import threading

import numpy as np
import pytest

import pyweb
from tests.graphs import assert_close, model_of, noise, session_of
from tests.installing import run

FEEDS = {"x": noise(2, 64)}
W = noise(64, 64)
LINEAR = model_of("y = MatMul(x, w)", FEEDS, {"w": W}, axes={"x": ["n", 64]})
ENDLESS = model_of(
    """y = Loop(, going, x) <body = step (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
        d = Identity(c) b = Neg(a) }>""",
    {"x": noise(2), "going": np.array(True)},
)


def test_the_memory_limit_holds_and_the_session_survives_it():
    session = pyweb.InferenceSession(
        LINEAR, providers=["WebGpuExecutionProvider"], provider_options=[{"gpu_mem_limit": 100_000}]
    )
    for rows in (2, 90, 4000, 2, 90):
        x = noise(rows, 64)
        if rows == 4000:
            with pytest.raises(pyweb.OutOfMemoryError, match="gpu_mem_limit is 100,000"):
                session.run(None, {"x": x})
        else:
            assert_close(session.run(None, {"x": x}), [x @ W])
        assert session.stats.gpu_bytes <= 100_000


def test_after_a_loss_the_next_run_opens_the_device_again():
    device = pyweb.Device()
    first, second = (pyweb.InferenceSession(LINEAR, device=device) for _ in range(2))
    (held,) = first.run_with_ort_values(None, FEEDS)
    second.run(None, FEEDS)
    device._gpu._device.destroy()
    with pytest.raises(pyweb.DeviceLostError):
        first.run(None, FEEDS)
    for session in (first, second):
        assert_close(session.run(None, FEEDS), [FEEDS["x"] @ W])
    with pytest.raises(pyweb.DeviceLostError, match="Create it again"):
        held.numpy()


def _terminate(session, feeds):
    options = pyweb.RunOptions()
    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    with pytest.raises(pyweb.Error, match="terminate"):
        session.run(None, feeds, options)


def _interrupt(session, feeds, options=None):
    # A background job inherits a SIGINT that is ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    if options is None:
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run(None, feeds, options)
    finally:
        signal.signal(signal.SIGINT, inherited)


def _interrupt_in_a_finalizer(session, feeds):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Options(pyweb.RunOptions):
        iterations = 0

        def __getattribute__(self, name):
            if name != "terminate":
                return super().__getattribute__(name)
            self.iterations += 1
            if self.iterations == 5:
                Garbage()
            return self.iterations > 2000

    _interrupt(session, feeds, Options())


def _cancel(session, feeds):
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(session.run_async(None, feeds), 0.3))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("stop", [_terminate, _interrupt, _interrupt_in_a_finalizer, _cancel])
def test_an_endless_loop_can_be_stopped(stop):
    session, x = session_of(ENDLESS), noise(2)
    stop(session, {"x": x, "going": np.array(True)})
    assert_close(session.run(None, {"x": x, "going": np.array(False)}), [x])


def live_objects():
    """Python's blocks, and wgpu's objects by kind."""
    import wgpu

    gc.collect()
    counts = wgpu.diagnostics.object_counts.get_dict()
    return sys.getallocatedblocks(), {kind: x["count"] for kind, x in counts.items()}


def test_ten_thousand_runs_leave_memory_flat():
    session, seen = session_of(LINEAR), []
    for runs in (200, 10_000):
        for iteration in range(runs):
            session.run(None, {"x": W[: 1 + iteration % 50]})
        seen.append((*live_objects(), session.stats.gpu_bytes))
    assert seen[1][1:] == seen[0][1:]
    assert seen[1][0] - seen[0][0] < 1000


@pytest.mark.parametrize("closed", [True, False])
def test_two_hundred_sessions_leave_nothing_and_harm_no_other(closed):
    other, seen = session_of(LINEAR), []
    for count in (10, 100):
        for _ in range(count):
            session = session_of(LINEAR)
            session.run(None, FEEDS)
            if closed:
                session.close()
                assert session.stats.gpu_bytes == 0
        assert_close(other.run(None, FEEDS), [FEEDS["x"] @ W])
        seen.append(live_objects())
    assert seen[1][1] == seen[0][1]
    assert seen[1][0] - seen[0][0] < 1000


PEAK = r"""
import re, sys, numpy as np, pyweb

def resident(field):
    return 1024 * int(re.search(field + r":\s+(\d+)", open("/proc/self/status").read())[1])

device = pyweb.Device()
before = resident("VmRSS")
session = pyweb.InferenceSession(sys.argv[1], device=device)
(y,) = session.run(None, {"t0": np.ones((1, 4096), np.float32)})
# A software adapter's buffers are this process's memory.
print(y.mean(), resident("VmHWM") - before - session.stats.gpu_bytes * device.is_software)
"""


@pytest.mark.models
def test_a_model_over_two_gigabytes_takes_little_host_memory(tmp_path):
    layers, weight = 36, np.full((4096, 4096), 1 / 4096, np.float32)
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(layers))
    model = model_of(body, {"t0": weight[:1]}, None, [f"t{layers}"])
    with (tmp_path / "weights").open("wb") as file:
        for i in range(layers):
            tensor = model.graph.initializer.add(name=f"w{i}", dims=weight.shape, data_type=1)
            tensor.data_location = tensor.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            weight.tofile(file)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    mean, peak = map(float, run(sys.executable, "-c", PEAK, tmp_path / "model.onnx").split())
    (tmp_path / "weights").unlink()
    print(f"{peak / 1e6:.0f} MB on the host")
    assert mean == 1
    assert peak < layers * weight.nbytes / 4
