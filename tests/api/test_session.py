"""The public API."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import pyweb
import pyweb.backend
from tests.graphs import assert_close, explain, model_of, noise, reference, session_of

FEEDS = {"image": noise(2, 3), "ids": np.int64([1, 0])}
MODEL = model_of(
    "y = Gather(image, ids) z = Neg(image)", FEEDS, None, "yz", {"image": ["n", 3], "ids": [None]}
)


def test_metadata_is_as_in_onnxruntime():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]>'
        " g (float16[n, 3, ?] x, int64 i) => (float16[3, ?] y) { y = Gather(x, i) }"
    )
    ours, theirs = session_of(model), onnxruntime.InferenceSession(model.SerializeToString())
    for listing in ("get_inputs", "get_outputs"):
        a, b = ([(x.name, x.type, x.shape) for x in getattr(s, listing)()] for s in (ours, theirs))
        assert a == b


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_outputs_come_in_the_order_asked_and_belong_to_the_caller(device):
    session = session_of(MODEL, device=device)
    y, z = reference(MODEL, FEEDS)
    results = session.run(["z", "y", "z"], FEEDS)
    results[0][:] = 0
    session.run(None, FEEDS | {"image": noise(2, 3, seed=1)})
    assert_close(results[1:], [y, z])


@pytest.mark.parametrize(
    "image",
    [
        np.asfortranarray(FEEDS["image"]),
        np.repeat(FEEDS["image"], 2, 1)[:, ::2],
        FEEDS["image"].astype(">f4"),
        np.frombuffer(FEEDS["image"].tobytes(), np.float32).reshape(2, 3),
        FEEDS["image"].tolist(),
        FEEDS["image"].astype(np.float64),
    ],
    ids=["fortran", "strided", "big-endian", "read-only", "list", "float64"],
)
def test_arrays_as_users_have_them(image):
    assert_close(session_of(MODEL).run(None, FEEDS | {"image": image}), reference(MODEL, FEEDS))


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {"image": noise(2, 3)}, r"'ids' \(int64 \[\?\]\) is missing"),
        (None, {"imag": noise(2, 3)}, "no input 'imag'.*Did you mean 'image'"),
        (None, FEEDS | {"image": noise(2, 4)}, r"float32 \[2, 4\], but .* float32 \[n, 3\]"),
        (None, FEEDS | {"image": noise(3)}, r"Add the leading axis"),
        (None, FEEDS | {"ids": noise(2)}, r"astype\(np.int64\)"),
        (None, FEEDS | {"ids": [[1], [2, 3]]}, "'ids' is not an array"),
        (None, [noise(2, 3)], "Pass a dict"),
        (["w"], FEEDS, "no output 'w'"),
        ("y", FEEDS, "Pass a list"),
    ],
)
def test_bad_input_is_named_and_leaves_the_session_usable(outputs, feeds, message):
    session = session_of(MODEL)
    with pytest.raises(pyweb.InputError, match=message):
        session.run(outputs, feeds)
    assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))


def test_integers_are_converted_unless_a_value_would_change():
    feeds = FEEDS | {"ids": np.int32([1, 0])}
    assert_close(session_of(MODEL).run(None, feeds), reference(MODEL, FEEDS))
    session = session_of(model_of("y = Neg(x)", {"x": np.array(1, np.int32)}))
    assert_close(session.run(None, {"x": 7}), [np.int32(-7)])
    for lossy in (np.int64(2**40), 0.5):
        with pytest.raises(pyweb.InputError, match=r"would change.*astype\(np.int32\)"):
            session.run(None, {"x": lossy})


def test_unsorted_nodes_and_a_wrong_output_shape():
    model = model_of("y = Neg(a) a = Abs(image)", FEEDS)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [7]))
    assert_close(session_of(model).run(None, FEEDS), [-abs(FEEDS["image"])])


@pytest.mark.parametrize("name", ["entrée un", "*/ }\n{{ 7 // 0 }}", "'); 1/0 #", "<script>"])
def test_names_stay_text(name):
    model = model_of("y = Softmax(x)", {"x": noise(2, 3)}, axes={"x": [name, 3]})
    (node,) = model.graph.node
    node.name = node.input[0] = model.graph.input[0].name = name
    session, feeds = session_of(model), {name: noise(2, 3)}
    assert_close(session.run(None, feeds), reference(model, feeds))
    assert name not in explain(session, feeds).kernels[0].wgsl
    assert "<script>" not in session._repr_html_()


def test_shapes_that_clash_inside_the_model_name_the_node():
    feeds = {"a": noise(2), "b": noise(3)}
    session = session_of(model_of('["sum"] y = Add(a, b)', feeds, axes={"a": ["n"], "b": ["m"]}))
    with pytest.raises(pyweb.InputError, match=r"Add node 'sum'.*\[2\] and \[3\]"):
        session.run(None, feeds)


def test_every_unsupported_operator_is_named_at_once():
    model = model_of(
        "a = Frobnicate(x) b = Relu <gain = 2> (a) y = com.microsoft.Zap(b)", {"x": noise(1)}
    )
    with pytest.raises(pyweb.UnsupportedError, match=r"Frobnicate.*'gain'.*com\.microsoft\.Zap"):
        session_of(model)
    assert not pyweb.backend.is_compatible(model)


def test_a_tensor_too_large_for_the_device():
    feeds = {"a": noise(2, 1), "b": noise(2)}
    session = session_of(model_of("y = Add(a, b)", feeds, axes={"a": ["n", 1], "b": ["n"]}))
    with pytest.raises(pyweb.OutOfMemoryError, match="40,000,000,000 bytes"):
        session.run(None, {"a": noise(100_000, 1), "b": noise(100_000)})
    assert_close(session.run(None, feeds), [feeds["a"] + feeds["b"]])


def test_an_input_with_an_initializer_is_optional():
    feeds = {"x": noise(3), "w": noise(3, seed=1)}
    session = session_of(model_of("y = Add(x, w)", feeds, {"w": noise(3, seed=2)}))
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert_close(session.run(None, feeds), [feeds["x"] + feeds["w"]])
    assert_close(session.run(None, {"x": feeds["x"]}), [feeds["x"] + noise(3, seed=2)])


def test_overlapping_runs_and_blocking_inside_an_event_loop():
    sweep = [FEEDS | {"image": noise(rows, 3)} for rows in range(2, 200, 13)]

    async def main():
        session = await pyweb.InferenceSession.create(MODEL, device=await pyweb.Device.create())
        awaited = await asyncio.gather(*(session.run_async(None, feeds) for feeds in sweep))
        with ThreadPoolExecutor(8) as threads:
            threaded = list(threads.map(lambda feeds: session.run(None, feeds), sweep))
        return awaited, threaded, [session.run(None, feeds) for feeds in sweep]

    for results in asyncio.run(main()):
        for feeds, result in zip(sweep, results, strict=True):
            assert_close(result, reference(MODEL, feeds))


def test_choosing_a_device():
    device = pyweb.Device()
    assert (
        pyweb.InferenceSession(MODEL, device=pyweb.Device(device.name[:4])).device.name
        == device.name
    )
    on_cpu = pyweb.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    on_cpu.run(None, FEEDS)
    assert on_cpu.device is None
    assert [node.op_type for node in on_cpu.stats.host_nodes] == ["Gather", "Neg"]
    with pytest.raises(pyweb.DeviceError, match="no adapter is called 'abacus'"):
        pyweb.Device("abacus")
    with pytest.raises(pyweb.InputError, match="'cuda' is no device"):
        pyweb.InferenceSession(MODEL, device="cuda")


@pytest.mark.skipif(sys.platform != "linux", reason="hides the adapters through Vulkan's loader")
def test_without_an_adapter_auto_warns_once_and_webgpu_fails(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    script = """if True:
        import pyweb
        for _ in range(2):
            session = pyweb.InferenceSession("model.onnx")
        print(session.run(["z"], {"image": [[1, 2, 3]], "ids": [0]})[0].tolist())
        pyweb.InferenceSession("model.onnx", device="webgpu")
    """
    hidden = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path / "none.json"))
    command = [sys.executable, "-W", "always", "-c", script]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | hidden, capture_output=True, text=True
    )
    assert done.stdout == "[[-1.0, -2.0, -3.0]]\n"
    assert done.stderr.count("RuntimeWarning: pyweb runs on the CPU") == 1
    assert "DeviceError: no WebGPU adapter was found. Install" in done.stderr


def test_the_backend_interface():
    x = noise(2, 3)
    assert_close(pyweb.backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x]), [abs(x)])
    outputs = pyweb.backend.run_model(MODEL, list(FEEDS.values()), "CPU")
    assert_close([outputs["y"], outputs[1]], reference(MODEL, FEEDS))
