"""Large tensors, little memory, a lost device, endless loops, and leaks."""

import asyncio
import gc
import signal
import sys
import threading

import numpy as np
import pytest

import pyweb
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.installing import run
from tests.kernel_cases import block_weights

FEEDS = {"x": noise(2, 64)}
W = noise(64, 64)
LINEAR = model_of("y = MatMul(x, w)", FEEDS, {"w": W}, axes={"x": ["n", 64]})
ENDLESS = model_of(
    """y = Loop(, going, x) <body = turn (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
        d = Identity(c) b = Neg(a) }>""",
    {"x": noise(2), "going": np.array(True)},
)


@pytest.fixture(scope="module")
def narrow():
    """A device that is taken to bind 64 KiB."""
    device = pyweb.Device()
    device._gpu.max_binding = 2**16
    return device


BLOCKS, (CODES, SCALES) = block_weights(128, 3000)
SPLIT = {
    "elementwise": ("s = Mul(x, w) y = Tanh(s)", {"x": noise(3, 20001)}, {"w": noise(20001)}),
    "weights": ("y = MatMul(x, w)", {"x": noise(3, 70)}, {"w": noise(70, 900)}),
    "rows": ("y = MatMul(x, w)", {"x": noise(900, 70)}, {"w": noise(70, 30)}),
    "a large middle": (
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)",
        {"x": noise(300, 8)},
        {"w": noise(8, 200), "v": noise(200, 8)},
    ),
    "a table": ("y = Gather(w, i)", {"i": ints(0, 2999, -1, 1500, 700)}, {"w": noise(3000, 16)}),
    "a quantized table": (
        f"""t = Reshape(b, flat) x = com.microsoft.GatherBlockQuantized <block_size = 32> (t, i, s)
            y = com.microsoft.MatMulNBits {BLOCKS} (x, b, s)""",
        {"i": ints(0, 2999, 1500)},
        {"b": CODES, "s": SCALES, "flat": ints(3000, -1)},
    ),
    "an image": (
        "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Conv <strides = [2, 2]> (c, v)",
        {"x": noise(1, 3, 90, 70)},
        {"w": noise(8, 3, 3, 3), "v": noise(2, 8, 3, 3)},
    ),
    "filters": ("y = Conv(x, w)", {"x": noise(1, 32, 4, 4)}, {"w": noise(150, 32, 3, 3)}),
}


@pytest.mark.parametrize("name", SPLIT)
def test_what_is_larger_than_a_binding_is_split(narrow, name):
    body, feeds, constants = SPLIT[name]
    model = model_of(body, feeds, constants)
    assert_close(pyweb.InferenceSession(model, device=narrow).run(None, feeds), ort(model, feeds))


def test_a_table_beyond_the_real_binding():
    table, feeds = (
        np.arange(36_000_000, dtype=np.int32).reshape(-1, 1000),
        {"i": ints(0, -1, 20000)},
    )
    session = session_of(model_of("y = Gather(w, i)", feeds, {"w": table}))
    assert_close(session.run(None, feeds), [table[feeds["i"]]])
    assert session.stats.host_nodes == ()
    with pytest.raises(pyweb.InputError, match="Gather node"):
        session.run(None, {"i": ints(0, 36000, 1)})


def test_what_cannot_be_split_gets_both_sizes(narrow):
    feeds = {"x": noise(50000)}
    with pytest.raises(pyweb.OutOfMemoryError, match=r"200,000 bytes.*65,536"):
        pyweb.InferenceSession(model_of("y = Softmax(x)", feeds), device=narrow).run(None, feeds)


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
        turns = 0

        def __getattribute__(self, name):
            if name != "terminate":
                return super().__getattribute__(name)
            self.turns += 1
            if self.turns == 5:
                Garbage()
            return self.turns > 2000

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
        for turn in range(runs):
            session.run(None, {"x": W[: 1 + turn % 50]})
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
