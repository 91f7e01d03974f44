"""`install` beside the real onnxruntime."""

import logging
import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import InferenceSession
from onnxruntime.capi import onnxruntime_pybind11_state as state
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import pyweb
from pyweb.api.providers import CPU, WEBGPU, warn_about_numpy
from pyweb.dropin.opening import notice
from tests.graphs import assert_close, ints, model_of, noise

X, W = noise(2, 3), noise(3, 3)
FEEDS = {"x": X}
MODEL = model_of("y = MatMul(x, w)", FEEDS, {"w": W}, axes={"x": ["n", 3]})
DATA = MODEL.SerializeToString()


@pytest.fixture
def notices(caplog):
    notice.cache_clear()
    warn_about_numpy.cache_clear()
    caplog.set_level(logging.WARNING, "pyweb")
    return lambda: [record.message for record in caplog.records if record.name == "pyweb"]


@pytest.fixture
def insisting():
    with pyweb.install("webgpu"):
        yield


@pytest.fixture
def as_on_hardware(monkeypatch):
    monkeypatch.setattr(pyweb.Device, "is_software", False)
    with pyweb.install():
        yield


def test_a_class_that_was_imported_before_is_served_until_it_is_undone(tmp_path):
    class Doubling(InferenceSession):
        def run(self, names, feeds):
            return [2 * y for y in super().run(names, feeds)]

    onnx.save(MODEL, tmp_path / "model.onnx")
    with pyweb.install("webgpu"):
        session = InferenceSession(tmp_path / "model.onnx", providers=[CPU])
        doubling = Doubling(DATA, None, ["CUDAExecutionProvider"], [{"device_id": 1}])
        assert WEBGPU in onnxruntime.get_available_providers()
    assert isinstance(session, onnxruntime.InferenceSession)
    assert isinstance(doubling, Doubling)
    assert session.get_providers() == doubling.get_providers() == [WEBGPU, CPU]
    assert session._model_path == str(tmp_path / "model.onnx")
    assert_close([*session.run(None, FEEDS), *doubling.run(["y"], FEEDS)], [X @ W, 2 * X @ W])
    assert session._pyweb.stats.dispatches == 1
    assert InferenceSession(DATA).get_providers() == [CPU]


def test_onnxruntimes_values_options_and_bindings_work(insisting):
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy
    weights = value(2 * W)
    options.add_initializer("w", weights)
    options.add_free_dimension_override_by_name("n", 2)
    session = InferenceSession(DATA, options)
    assert session.get_inputs()[0].shape == [2, 3]
    (y,) = session.run_with_ort_values(None, {"x": value(X)})
    binding, into, also = onnxruntime.IOBinding(session), np.zeros_like(X), value(np.zeros_like(X))
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, X.shape, into.ctypes.data)
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("x", value(X))
    binding.bind_ortvalue_output("y", also)
    session.run_with_iobinding(binding)
    answers = queue.Queue()
    session.run_async(None, FEEDS, lambda outputs, *_: answers.put(outputs[0]), None)
    values = [y, also, *binding.get_outputs()]
    assert all(isinstance(x, onnxruntime.OrtValue) for x in values)
    found = [into, answers.get(), *binding.copy_outputs_to_cpu(), *(x.numpy() for x in values)]
    assert_close(found, [2 * X @ W] * 6)
    stopped = onnxruntime.RunOptions()
    stopped.terminate = True
    with pytest.raises(state.Fail):
        session.run(None, FEEDS, stopped)


def test_except_clauses_for_onnxruntimes_errors_catch_pywebs(insisting):
    session = InferenceSession(DATA)
    unknown = model_of("y = Unheard(x)", FEEDS).SerializeToString()
    for call, theirs, own in [
        (lambda: session.run(None, {"x": X.T}), state.InvalidArgument, pyweb.InputError),
        (lambda: session.run(None, {}), ValueError, pyweb.InputError),
        (lambda: InferenceSession("absent.onnx"), state.NoSuchFile, pyweb.ModelError),
        (lambda: InferenceSession(b"<html>"), state.InvalidProtobuf, pyweb.ModelError),
        (lambda: InferenceSession(unknown), state.Fail, pyweb.UnsupportedError),
    ]:
        with pytest.raises(theirs) as caught:
            call()
        assert isinstance(caught.value, own)


def test_without_hardware_onnxruntime_serves_with_one_notice(notices, monkeypatch):
    monkeypatch.setattr(pyweb.Device, "is_software", True)
    with pyweb.install():
        sessions = [InferenceSession(DATA, providers=x) for x in ([WEBGPU, CPU], [(WEBGPU, {})])]
    assert [(type(x), x.get_providers()) for x in sessions] == [(InferenceSession, [CPU])] * 2
    (message,) = notices()
    assert "is a software adapter" in message


def test_onnxruntime_serves_what_pyweb_refuses(as_on_hardware, notices, tmp_path):
    assert InferenceSession(DATA).get_providers()[0] == WEBGPU
    wide = {"x": noise(2, dtype=np.float64)}
    session = InferenceSession(model_of("y = Neg(x)", wide).SerializeToString())
    assert session.get_providers() == [CPU]
    assert_close(session.run(None, wide), [-wide["x"]])
    (message,) = notices()
    assert "float64" in message


def test_onnxruntime_takes_over_at_a_run_unless_the_caller_is_at_fault(as_on_hardware, notices):

    session = InferenceSession(model_of("y = Trilu(x)", FEEDS).SerializeToString())
    binding = session.io_binding()
    with pytest.raises(state.InvalidArgument):
        session.run(None, {"x": X.T})
    assert (session.get_providers()[0], notices()) == (WEBGPU, [])
    session._pyweb.close()  # any failure of pyweb's will do
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close([*binding.copy_outputs_to_cpu(), *session.run(None, FEEDS)], [np.triu(X)] * 2)
    assert (session.get_providers(), len(notices())) == ([CPU], 1)


def test_onnxruntimes_own_tools_keep_their_sessions(insisting, tmp_path):
    class Reader(CalibrationDataReader):
        batches = iter([FEEDS])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(MODEL, tmp_path / "model.onnx")
    before = len(pyweb.Device._default()._programs._pipelines)
    quantize_static(tmp_path / "model.onnx", tmp_path / "small.onnx", Reader())
    assert len(pyweb.Device._default()._programs._pipelines) == before
    assert_close(InferenceSession(tmp_path / "small.onnx").run(None, FEEDS), [X @ W], 0.03)


def test_without_install_numpy_warns_once(notices):
    for _ in range(2):
        pyweb.InferenceSession(DATA, providers=[CPU])
    (message,) = notices()
    assert "whole model on NumPy" in message


@pytest.mark.parametrize("ort", [onnxruntime, pyweb])
def test_what_onnxruntime_accepts(ort, tmp_path):
    feeds = {"rate": np.array(0), "text": np.array(["a"], object)}
    model = model_of("y = Add(rate, rate) z = Identity(text)", feeds, None, "yz")
    session = ort.InferenceSession(model.SerializeToString())
    for rate, doubled in [([16000], [32000]), (np.array(3), 6), (ints(1, 2)[None], [[2, 4]])]:
        y, z = session.run([], {"rate": rate, "text": np.array([b"ab"], "S3")})
        assert (y.tolist(), z.tolist()) == (doubled, ["ab"])
    assert_close([np.from_dlpack(ort.OrtValue.from_dlpack(X))], [X])
    external = model_of("y = Add(x, w)", {"x": noise(400)}, {"w": noise(400)})
    onnx.save(external, tmp_path / "model.onnx", save_as_external_data=True, location="absent")
    (tmp_path / "absent").unlink()
    options, ones = ort.SessionOptions(), np.ones(400, np.float32)
    value = ort.OrtValue.ortvalue_from_numpy(ones)
    options.add_external_initializers(["w"], [value])
    session = ort.InferenceSession(tmp_path / "model.onnx", options)
    assert_close(session.run(None, {"x": ones}), [2 * ones])
    assert session._model_path == str(tmp_path / "model.onnx")


def test_an_initializer_of_another_shape_is_refused():
    options = pyweb.SessionOptions()
    options.add_initializer("w", pyweb.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(pyweb.InputError, match=r"'w' is float32 \[3, 3\], but float32 \[2, 3\]"):
        pyweb.InferenceSession(DATA, options)
