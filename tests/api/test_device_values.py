"""Tensors that stay on the GPU."""

import asyncio

import numpy as np
import pytest
import wgpu

import pyweb
from pyweb import OrtValue
from tests.graphs import assert_close, model_of, noise, session_of

X = noise(3, 5)
MODEL = model_of(
    "y = Add(x, x) t = Transpose(x) same = Identity(x)", {"x": X}, None, ["y", "t", "same"]
)


def on_gpu(array):
    return OrtValue.ortvalue_from_numpy(array, "webgpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8, bool])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_there_and_back(dtype, shape):
    first, second = (np.array(noise(*shape, dtype=dtype, seed=seed)) for seed in (0, 1))
    value = on_gpu(first)
    assert (value.device_name(), value.shape()) == ("webgpu", list(shape))
    assert_close([value.numpy()], [first])
    value.update_inplace(second)
    assert_close([value.numpy()], [second])
    value.update_inplace(on_gpu(first))
    assert_close([value.numpy()], [first])


def test_one_sessions_output_feeds_another_without_a_readback():
    first, second = session_of(MODEL), session_of(MODEL)
    (y,) = first.run_with_ort_values(["y"], {"x": on_gpu(X)})
    first.close()
    assert first.stats.readbacks == 0
    assert_close(second.run(["y"], {"x": y}), [4 * X])


def test_a_kept_output_is_changed_by_nothing_later():
    session, x = session_of(MODEL), on_gpu(X)
    outputs = session.run_with_ort_values(None, {"x": x})
    x.update_inplace(0 * X)
    session.run_with_ort_values(None, {"x": x})
    assert_close([value.numpy() for value in outputs], [2 * X, X.T, X])


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("other", "of"),
    [
        ("Identity(x)", np.asarray),
        ("Flatten <axis = 0> (x)", lambda x: x.reshape(1, -1)),
        ("Transpose(x)", np.transpose),
        ("Neg(x)", np.negative),
    ],
    ids=["itself", "reshaped", "transposed", "computed"],
)
def test_an_output_may_be_bound_to_its_input(other, of, where):
    """Another output still sees the input's old content."""
    model = model_of(f"y = Add(x, x) other = {other}", {"x": X}, None, ["y", "other"])
    session, value = session_of(model), on_gpu(X)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    binding.bind_output("other", where)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [8 * X, of(4 * X)])


@pytest.mark.parametrize(
    ("second", "of"),
    [("Identity(a)", lambda a, b: a), ("Sub(b, a)", lambda a, b: b - a)],
    ids=["moved", "computed"],
)
def test_two_bound_inputs_read_each_others_old_content(second, of):
    arrays = {"a": X, "b": noise(3, 5, seed=1)}
    session = session_of(model_of(f"c = Add(a, b) d = {second}", arrays, None, ["c", "d"]))
    binding, (a, b) = session.io_binding(), arrays.values()
    for source, output in ("ac", "bd"):
        value = on_gpu(arrays[source])
        binding.bind_ortvalue_input(source, value)
        binding.bind_ortvalue_output(output, value)
    for _ in range(3):
        session.run_with_iobinding(binding)
        a, b = a + b, of(a, b)
    assert_close(binding.copy_outputs_to_cpu(), [a, b])


def test_an_applications_own_device_and_buffers():
    own = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
    device = pyweb.Device.wrap(own)
    x, y = (own.create_buffer(size=64, usage="STORAGE|COPY_SRC|COPY_DST") for _ in "xy")
    session = pyweb.InferenceSession(MODEL, device=device)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", OrtValue.from_buffer(x, X.shape, np.float32, device))
    binding.bind_output("y", "webgpu", 0, np.float32, X.shape, y)
    for scale in (1, 3):
        own.queue.write_buffer(x, 0, scale * X)
        session.run_with_iobinding(binding)
        got = np.frombuffer(own.queue.read_buffer(y), np.float32, X.size).reshape(X.shape)
        assert_close([got], [2 * scale * X])
    assert session.stats.readbacks == 0
    assert session.stats.gpu_bytes <= 256  # its uniforms
    with pytest.raises(pyweb.InputError, match="another device"):
        session.run(None, {"x": on_gpu(X)})
    with pytest.raises(pyweb.InputError, match="64 bytes"):
        OrtValue.from_buffer(x, [17], np.float32, device)


def test_a_second_run_is_submitted_while_the_first_is_in_flight(monkeypatch):
    session = session_of(MODEL)
    session.run(["y"], {"x": X})
    gpu, seen = session.device._gpu, []
    read = gpu.read

    async def watched(*arguments):
        chunks = await read(*arguments)
        seen.append(session.stats.readbacks)
        return chunks

    async def both():
        return await asyncio.gather(*(session.run_async(["y"], {"x": k * X}) for k in (1, 2)))

    monkeypatch.setattr(gpu, "read", watched)
    assert_close([y for (y,) in asyncio.run(both())], [2 * X, 4 * X])
    assert seen == [3, 3]


def test_what_does_not_fit_is_named():
    session = session_of(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("t", on_gpu(X))
    with pytest.raises(pyweb.InputError, match=r"'t' is float32 \[5, 3\], but is bound to"):
        session.run_with_iobinding(binding)
    with pytest.raises(pyweb.InputError, match="cannot be written"):
        on_gpu(X).update_inplace(X.T)
    with pytest.raises(pyweb.InputError, match="the model takes float32"):
        session.run(None, {"x": on_gpu(np.float16(X))})
    with pytest.raises(pyweb.UnsupportedError, match="no float64"):
        on_gpu(np.float64(X))
