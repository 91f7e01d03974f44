"""The same scripts on onnxruntime alone and under `install`, over its whole Python API.

A script is a generator. What comes before its first `yield` runs before `install` or after it. It
then yields its session and its results. pyweb must serve it, unless it is listed as refused: then
onnxruntime serves it, or with "webgpu" it raises.
"""

import ctypes
import gc
import inspect
import json
import queue
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import pyweb
from pyweb.api.foreign_entries import DECISIVE
from pyweb.api.providers import WEBGPU
from pyweb.dropin.binding import ServedBinding
from pyweb.dropin.options import _NOTED
from tests.graphs import model_of
from tests.sources.test_changed_files import CHANGES, change, factors, save

value = ort.OrtValue.ortvalue_from_numpy
X, FIVES = np.float32([1, 2]), np.float32([5, 5])
FEEDS = {"x": X}
SCRIPTS, REFUSED, REFUSED_IF_EARLIER = [], set(), set()


def script(function):
    SCRIPTS.append(function)
    return function


def refused(function):
    REFUSED.add(function)
    return script(function)


def refused_if_earlier(function):
    REFUSED_IF_EARLIER.add(function)
    return script(function)


def scaling(body="y = Mul(x, w)", feeds=FEEDS, **options):
    return model_of(body, feeds, {"w": np.float32([2, 3])}, axes={"x": ["n"]}, **options)


def opened(model=None, *arguments, **keywords):
    return ort.InferenceSession((model or scaling()).SerializeToString(), *arguments, **keywords)


def with_external_data():
    onnx.save(scaling(), "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    return "m.onnx"


def after_churn(arrays):
    """Returns arrays after freed memory has been handed out again."""
    gc.collect(0)
    _ = [np.full(size, -1, np.float32) for size in (1, 2, 4) * 50]
    return [np.array(x) for x in arrays]


@script
def outputs_outlive_their_values():
    yield
    session = opened()
    runs = [session.run_with_ort_values(None, {"x": value(X * i)})[0] for i in range(6)]
    arrays = [x.numpy() for x in runs[:3]] + [np.asarray(x) for x in runs[3:]]
    del runs
    yield session, after_churn(arrays)


@script
def outputs_outlive_their_binding():
    yield
    session, arrays = opened(), []
    for i in range(3):
        binding = session.io_binding()
        binding.bind_cpu_input("x", X * i)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        arrays += [binding.get_outputs()[0].numpy(), *binding.copy_outputs_to_cpu()]
        arrays.append(binding.get_outputs_as_ortvaluevector()[0].numpy())
    del binding
    yield session, after_churn(arrays)


@script
def bound_memory_is_shared():
    x, y, memory = value(X.copy()), value(np.zeros_like(X)), np.zeros_like(X)
    yield
    session = opened(scaling("y = Mul(x, w) z = Neg(y)", outputs="yz"))
    binding = ort.IOBinding(session)
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, [2], memory.ctypes.data)
    binding.bind_ortvalue_output("y", y)
    x.update_inplace(FIVES)
    session.run_with_iobinding(binding)
    addresses = [x.data_ptr() for x in binding.get_outputs()]
    yield session, [y.numpy(), memory, addresses == [memory.ctypes.data, y.data_ptr()]]


@script
def values_of_each_type():
    yield
    results = []
    for name in ("BOOL", "UINT8", "INT64", "FLOAT16", "BFLOAT16", "FLOAT8E4M3FN"):
        code = getattr(onnx.TensorProto, name)
        session = opened(scaling(f"y = Cast <to = {code}> (x)"))
        back = scaling("y = Cast <to = 1> (x)")
        back.graph.input[0].type.tensor_type.elem_type = code
        for x in (X, X[:0]):
            (y,) = session.run_with_ort_values(None, {"x": value(x)})
            content = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())
            results += [y.data_type(), y.shape(), content.hex(), *opened(back).run(None, {"x": y})]
    yield session, results


@refused
def a_sequence_as_a_value():
    yield
    session = opened(scaling("s = Mul(x, w) y = SequenceConstruct(s, x)"))
    (y,) = session.run_with_ort_values(None, {"x": value(X)})
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    yield session, [y.data_type(), *binding.copy_outputs_to_cpu()[0]]


@script
def an_initializer():
    options, fives = ort.SessionOptions(), value(FIVES)
    options.add_initializer("w", fives)
    yield
    session = opened(None, options)
    yield session, session.run(None, FEEDS)


@script
def an_initializer_for_a_constant_node():
    options, integers = ort.SessionOptions(), value(np.int64([5, 7]))
    options.add_initializer("c", integers)
    yield
    feeds = {"x": np.int64([1, 2])}
    body = "c = Constant <value = int64[2] {2, 3}> () y = Mul(x, c)"
    session = opened(model_of(body, feeds), options)
    yield session, session.run(None, feeds)


@script
def an_initializer_that_the_model_lacks():
    options, fives = ort.SessionOptions(), value(FIVES)
    options.add_initializer("shared with another model", fives)
    yield
    session = opened(None, options)
    yield session, session.run(None, FEEDS)


@script
def an_initializer_within_a_branch():
    options, fives = ort.SessionOptions(), value(FIVES)
    options.add_initializer("v", fives)
    yield
    arm = "() => (float[2] r) <float[2] v = {7, 7}> { r = Mul(x, v) }"
    feeds = FEEDS | {"c": np.array(True)}
    model = scaling(f"y = If(c) <then_branch = a {arm}, else_branch = b {arm}>", feeds)
    session = opened(model, options)
    yield session, session.run(None, feeds)


@refused_if_earlier
def external_initializers():
    options, fives = ort.SessionOptions(), value(FIVES)
    options.add_external_initializers(["w"], [fives])
    yield
    session = ort.InferenceSession(with_external_data(), options)
    yield session, session.run(None, FEEDS)


@refused
def external_files_in_memory():
    options, content = ort.SessionOptions(), FIVES.tobytes()
    options.add_external_initializers_from_files_in_memory(["w"], [content], [8])
    yield
    session = ort.InferenceSession(with_external_data(), options)
    yield session, session.run(None, FEEDS)


@refused
def a_folder_for_external_data():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", ".")
    yield
    session = ort.InferenceSession(Path(with_external_data()).read_bytes(), options)
    yield session, session.run(None, FEEDS)


@refused
def quantization_that_is_cleaned_up():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.enable_quant_qdq_cleanup", "1")
    yield
    body = "m = Mul(x, w) q = QuantizeLinear(m, s, z) d = DequantizeLinear(q, s, z) y = Neg(d)"
    constants = {"w": FIVES, "s": np.float32(4), "z": np.uint8(0)}
    session = opened(model_of(body, FEEDS, constants), options)
    yield session, session.run(None, FEEDS)


@script
def free_dimensions():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 3)
    yield
    feeds = FEEDS | {"other": np.ones((3, 1), np.float32)}
    model = model_of("y = Mul(x, other)", feeds, axes={"x": ["n"], "other": [None, "m"]})
    model.graph.input[1].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    session = opened(model, options)
    yield session, [str([x.shape for x in session.get_inputs()]), *session.run(None, feeds)]


@script
def options_that_only_tune():
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.set_load_cancellation_flag(False)
    for key, default in DECISIVE.items():
        if "moe" not in key:
            options.add_session_config_entry(key, default)
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    yield
    session = opened(None, options, disabled_optimizers=["ConstantFolding"])
    threads = session.get_session_options().intra_op_num_threads
    yield session, [threads, *session.run(None, FEEDS, run_options)]


@script
def a_cancelled_load():
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    yield
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.ModelLoadCanceled):
        opened(None, options)
    yield opened(), []


@script
def a_profile_and_an_optimized_model():
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, "mine"
    yield
    session = opened(None, options)
    session.run(None, FEEDS)
    profile = Path(session.end_profiling())
    results = [bool(json.loads(profile.read_bytes())), list(Path().iterdir()) == [profile]]
    options.enable_profiling, options.optimized_model_filepath = False, "optimized.onnx"
    session = opened(None, options)
    yield session, results + ort.InferenceSession("optimized.onnx").run(None, FEEDS)


@script
def options_that_change_before_set_providers():
    options, fives = ort.SessionOptions(), value(FIVES)
    yield
    session = opened(None, options)
    options.add_initializer("w", fives)
    before = session.run(None, FEEDS)
    session.set_providers(["CPUExecutionProvider"])
    yield session, before + session.run(None, FEEDS)


@refused
def config_in_the_model():
    yield
    model = scaling()
    config = {"session_options": {"enable_profiling": 1}}
    onnx.helper.set_model_props(model, {"ort_config": json.dumps(config)})
    session = opened(model, read_config_from_model=1)
    yield session, [bool(session.end_profiling())]


def adapted():
    """Returns a model whose weight an adapter can replace, and options that do so."""
    file, adapter, options = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    fives = value(FIVES)
    file.set_parameters({"w": fives})
    file.export_adapter("a.onnx_adapter")
    adapter.Load("a.onnx_adapter")
    options.add_active_adapter(adapter)
    return scaling(feeds=FEEDS | {"w": FIVES}), options, adapter


@refused
def a_lora_adapter():
    model, options, _adapter = adapted()
    yield
    session = opened(model)
    yield session, session.run(None, FEEDS) + session.run(None, FEEDS, options)


@refused
def options_that_change_before_onnxruntime_takes_over():
    options, fives = ort.SessionOptions(), value(FIVES)
    yield
    session = opened(scaling("s = Mul(x, w) y = SequenceConstruct(s)"), options)
    options.add_initializer("w", fives)
    session.run_with_ort_values(None, {"x": value(X)})
    yield session, session.run(None, FEEDS)[0]


@script
def a_seed():
    ort.set_seed(1)
    yield

    def draws():
        session = opened(scaling("y = RandomNormalLike(x)"))
        return session, [session.run(None, FEEDS)[0].tolist() for _ in range(2)]

    _, first = draws()
    ort.set_seed(2)
    _, other = draws()
    ort.set_seed(1)
    session, again = draws()
    yield session, [first == again, first == other, first[0] == first[1]]


@script
def feeds_that_change_after_run_async():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    yield
    session, answers, feeds = opened(None, options), queue.Queue(), {}
    arrays = [X * i for i in range(4)]
    for number, feeds["x"] in enumerate(arrays):
        session.run_async(None, feeds, lambda y, i, _: answers.put((i, y[0].copy())), number)
    yield session, [y for _, y in sorted((answers.get() for _ in arrays), key=lambda x: x[0])]


@script
def what_only_onnxruntime_knows():
    yield
    session = opened()
    memories = [*session.get_input_memory_infos(), *session.get_output_memory_infos()]
    made = session.create_ortvalue_from_shape_and_type([2], np.float32, "cpu")
    made.update_inplace(X)
    results = [x.name for x in memories] + session.run(None, {"x": made})
    yield session, [*results, len(session.get_input_epdevices()), session._inputs_meta[0].name]


@pytest.fixture(autouse=True)
def as_on_hardware(monkeypatch):
    monkeypatch.setattr(pyweb.Device, "is_software", False)


def results_of(function, folder, *, device=None, is_earlier=False):
    """Returns whether pyweb served a script's session to the end, and the script's results."""
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch, ExitStack() as installed:
        patch.chdir(folder)
        steps = function()
        if is_earlier:
            next(steps)
        if device:
            installed.enter_context(pyweb.install(device))
        if not is_earlier:
            next(steps)
        session, results = next(steps)
        return WEBGPU in session.get_providers(), [np.array(x).tolist() for x in results]


@pytest.mark.parametrize("is_earlier", [False, True], ids=["after", "before"])
@pytest.mark.parametrize("function", SCRIPTS, ids=lambda function: function.__name__)
def test_the_same_script(function, is_earlier, tmp_path):
    _, expected = results_of(function, tmp_path / "alone")
    is_served = function not in REFUSED | (REFUSED_IF_EARLIER if is_earlier else set())

    def under(device):
        return results_of(function, tmp_path / device, device=device, is_earlier=is_earlier)

    assert under("auto") == (is_served, expected)
    if is_served:
        assert under("webgpu") == (True, expected)
    else:
        with pytest.raises(pyweb.UnsupportedError):
            under("webgpu")


@pytest.mark.parametrize("how", CHANGES)
def test_onnxruntime_takes_over_the_model_that_was_opened(how, tmp_path):
    files = save(tmp_path / "old/model.onnx", 2)
    with pyweb.install():
        session = ort.InferenceSession(files[0])
    change(how, files, tmp_path)
    assert (factors(session), session.get_providers()[0]) == ([2], WEBGPU)
    session._pyweb.close()  # any failure of pyweb's will do
    assert factors(session) == [2]
    assert WEBGPU not in session.get_providers()


def test_a_providers_memory_limit_holds():
    with pyweb.install("webgpu"):
        session = opened(None, providers=[("CUDAExecutionProvider", {"gpu_mem_limit": 64})])
    with pytest.raises(pyweb.OutOfMemoryError):
        session.run(None, FEEDS)


def test_every_setter_of_onnxruntime_is_accounted_for():
    """A new version's method must be noted, probed or found harmless before it is passed over."""

    def methods(owner):
        return {k for k, x in vars(owner).items() if k[0] != "_" and inspect.isroutine(x)}

    read = {"add_session_config_entry", "get_session_config_entry", "set_load_cancellation_flag"}
    # `install` chooses the provider, and only a provider's own model has an EP context.
    harmless = {x for x in methods(ort.SessionOptions) if "provider" in x or "ep_context" in x}
    assert methods(ort.SessionOptions) == {*_NOTED, *read, *harmless}
    entries = {"add_run_config_entry", "get_run_config_entry"}
    assert methods(ort.RunOptions) == {"add_active_adapter", *entries}
    assert methods(ort.IOBinding) == methods(ServedBinding)
