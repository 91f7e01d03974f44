"""Each script runs on onnxruntime and on pyweb, and must see the same."""

import asyncio
import inspect
import json
import logging
import pickle
import queue
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

import pyweb
from tests.graphs import model_of, noise

MODEL = onnx.parser.parse_model(
    """
    <ir_version: 9, opset_import: ["" : 20], producer_name: "tests", domain: "org.example",
     model_version: 3, doc_string: "about", metadata_props: ["labels": "é, b"]>
    affine (float[n, 3] x, float[3] shift) => (float[n, 3] y, float[n, 3] z)
    <float[3] shift = {1, 2, 3}> { y = Add(x, shift) z = Neg(y) }
    """
)
MODEL.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
DATA, X = MODEL.SerializeToString(), noise(2, 3)
SCRIPTS = []
# Read before any test runs: a benchmark appends its plug-in to onnxruntime's providers.
PROVIDERS = {x: [x.get_available_providers(), x.get_all_providers()] for x in (pyweb, onnxruntime)}


def script(function):
    SCRIPTS.append(function)
    return function


def listed(values):
    return [(x.name, x.type, x.shape) for x in values]


def fails(call, *arguments):
    try:
        call(*arguments)
    except Exception:
        return True
    return False


@script
def metadata(ort):
    session = ort.InferenceSession(DATA)
    about = session.get_modelmeta()
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    return [getattr(about, x) for x in fields], listed(session.get_overridable_initializers())


@script
def options(ort):
    options = ort.SessionOptions()
    names = ["enable_profiling", "intra_op_num_threads", "logid", "profile_file_prefix"]
    defaults = [getattr(options, x) for x in names], int(options.graph_optimization_level)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 2, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(DATA, sess_options=options, providers=["CPUExecutionProvider"])
    return (
        defaults,
        options.get_session_config_entry("session.intra_op.allow_spinning"),
        fails(options.get_session_config_entry, "absent"),
        fails(setattr, options, "misspelt", 1),
        session.get_providers(),
        session.get_session_options().intra_op_num_threads,
        session.run(output_names=["z"], input_feed={"x": X, "shift": X[0]}),
    )


@script
def the_model_by_keyword(ort):
    return ort.InferenceSession(path_or_bytes=DATA).run([], {"x": X})


@script
def free_dimensions(ort):
    seen = []
    for method, key in [("name", "n"), ("denotation", "DATA_BATCH")]:
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{method}")(key, 2)
        session = ort.InferenceSession(DATA, options)
        seen += [listed(session.get_inputs()), fails(session.run, None, {"x": X[:1]})]
    return seen


@script
def run_options(ort):
    session, options = ort.InferenceSession(DATA), ort.RunOptions()
    options.logid, options.log_severity_level, options.terminate = "tag", 4, True
    options.add_run_config_entry("some.key", "1")
    stopped = fails(session.run, None, {"x": X}, options)
    options.terminate = False
    return stopped, options.get_run_config_entry("some.key"), session.run(None, {"x": X}, options)


@script
def a_callback(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(DATA, options)
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    return answers.get(timeout=60)


@script
def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(2 * X)
    methods = ["shape", "data_type", "element_type", "device_name", "is_tensor", "has_value"]
    empty = ort.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64)
    outputs = ort.InferenceSession(DATA).run_with_ort_values(["z"], {"x": value})
    return (
        [getattr(x, name)() for name in methods for x in (value, empty)],
        (array, value.data_ptr() == array.ctypes.data, value.tensor_size_in_bytes()),
        [x.numpy() for x in outputs],
        ort.InferenceSession(DATA).run(None, {"x": value}),
    )


@script
def binding(ort):
    session, target = ort.InferenceSession(DATA), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, target.shape, target.ctypes.data)
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    seen = [binding.copy_outputs_to_cpu(), target.copy()]
    binding.clear_binding_outputs()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return seen, [x.numpy() for x in binding.get_outputs()]


@script
def profiling(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, ort.__name__
    session = ort.InferenceSession(DATA, options)
    session.run(None, {"x": X})
    with open(path := session.end_profiling()) as file:
        events = json.load(file)
    operators = " ".join(x["args"]["op_name"] for x in events if x["cat"] == "Node")
    runs = [x["ph"] for x in events if x["name"] == "model_run"]
    return path.startswith(ort.__name__), sorted(set(operators.split())), runs


@script
def providers_and_fallback(ort):
    session = ort.InferenceSession(DATA, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    session.enable_fallback()
    session.set_providers(["CPUExecutionProvider"], [{}])
    return session.get_providers(), session.get_provider_options(), session.run(None, {"x": X})


@script
def a_seed(ort):
    model = model_of("y = RandomNormalLike(x)", {"x": X}).SerializeToString()

    def draw(seed):
        ort.set_seed(seed)
        return ort.InferenceSession(model).run(None, {"x": X})[0].tolist()

    with mock.patch("pyweb.executor.entropy._seed"):  # which later tests must not inherit
        return [draw(1) == draw(1), draw(1) == draw(2)]


@script
def about_the_library(ort):
    ort.set_default_logger_severity(2)
    ort.set_default_logger_verbosity(0)
    texts = [ort.__version__, ort.get_version_string(), ort.get_build_info(), ort.get_device()]
    return list(map(type, texts)), [x[-1] for x in PROVIDERS[ort]]


@pytest.mark.parametrize("function", SCRIPTS, ids=lambda x: x.__name__)
def test_the_same_script(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.testing.assert_equal(function(pyweb), function(onnxruntime))


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_option_of_onnxruntime_can_be_set(kind):
    members = inspect.getmembers(getattr(onnxruntime, kind), lambda x: isinstance(x, property))
    assert [name for name, _ in members if not hasattr(getattr(pyweb, kind)(), name)] == []


def test_another_gpus_name_means_webgpu_with_one_notice(caplog):
    for _ in range(2):
        providers = [("DmlExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        session = pyweb.InferenceSession(DATA, providers=providers)
    assert session.get_providers()[0] == "WebGpuExecutionProvider"
    assert [x.levelno for x in caplog.records if "Dml" in x.message] == [logging.WARNING]


def test_a_run_logs_under_its_tag(caplog):
    options = pyweb.RunOptions(logid="mine", log_severity_level=0)
    pyweb.InferenceSession(DATA).run(None, {"x": X}, options)
    assert [x for x in caplog.messages if x.startswith("[mine] ran in")]


def test_a_session_pickles_as_its_source_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    options = pyweb.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    data = pickle.dumps(pyweb.InferenceSession("model.onnx", options, device=pyweb.Device()))
    monkeypatch.chdir("/")
    copy = pickle.loads(data)
    assert b"affine" not in data
    assert copy.get_inputs()[0].shape == [2, 3]
    np.testing.assert_array_equal(copy.run(["y"], {"x": X})[0], X + np.float32([1, 2, 3]))


def test_a_config_entry_that_changes_results_is_refused():
    options = pyweb.SessionOptions()
    options.add_session_config_entry("session.gqa_value_layout", "BNSH")
    with pytest.raises(pyweb.UnsupportedError, match="gqa_value_layout"):
        options.add_session_config_entry("session.gqa_value_layout", "BNHS")


def test_a_run_keeps_the_feeds_that_it_was_started_with():
    session, feeds = pyweb.InferenceSession(DATA), {"x": X}
    pending = session.run_async(["y"], feeds)
    feeds["x"] = -X
    np.testing.assert_array_equal(asyncio.run(pending), session.run(["y"], {"x": X}))
