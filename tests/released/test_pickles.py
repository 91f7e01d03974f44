"""What a release pickled opens with all its settings. `write.py` shows how each was made."""

import pickle
import shutil
from pathlib import Path

import onnx
import pytest

import pyweb
from tests.graphs import assert_close, noise, reference
from tests.released.releases import releases_with

GPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
LIMITED_GPU = {GPU: {"gpu_mem_limit": str(2**26)}, CPU: {}}
FEEDS = {"x": noise(2, 3, 4)}
SESSION_OPTIONS = {
    "graph_optimization_level": pyweb.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "enable_profiling": True,
    "profile_file_prefix": "released",
    "log_severity_level": 3,
    "logid": "session",
    "enable_cpu_mem_arena": False,
    "enable_mem_pattern": False,
    "enable_mem_reuse": False,
    "execution_mode": pyweb.ExecutionMode.ORT_PARALLEL,
    "execution_order": pyweb.ExecutionOrder.PRIORITY_BASED,
    "inter_op_num_threads": 2,
    "intra_op_num_threads": 3,
    "log_verbosity_level": 1,
    "optimized_model_filepath": "optimized.onnx",
    "use_deterministic_compute": True,
    "use_per_session_threads": False,
}
CONFIG_ENTRIES = {
    "pyweb.variants": "hardware",
    "pyweb.float32_activations": "1",
    "session.use_env_allocators": "1",
}


@pytest.fixture(autouse=True, params=releases_with("pickles"), ids=lambda folder: folder.name)
def folder(request, tmp_path, monkeypatch):
    """Works in a copy of the pickles' folder, where their path "model.onnx" leads to the model."""
    shutil.copytree(request.param / "pickles", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def load(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def assert_options_are_whole(options):
    assert type(options) is pyweb.SessionOptions
    for name, expected in SESSION_OPTIONS.items():
        value = getattr(options, name)
        assert (name, type(value), value) == (name, type(expected), expected)
    for key, expected in CONFIG_ENTRIES.items():
        assert options.get_session_config_entry(key) == expected


@pytest.mark.parametrize(
    ("name", "has_options", "providers"),
    [
        ("session-defaults", False, {GPU: {}, CPU: {}}),
        ("session-bytes", True, LIMITED_GPU),
        ("session-path", True, LIMITED_GPU),
        ("session-device", False, {GPU: {}, CPU: {}}),
        ("session-cpu", True, {CPU: {}}),
        ("session-cpu-provider", False, {CPU: {}}),
    ],
)
def test_a_session_opens_runs_and_can_be_pickled_again(name, has_options, providers):
    released = load(name)
    for session in (released, pickle.loads(pickle.dumps(released))):
        assert type(session) is pyweb.InferenceSession
        assert session.get_provider_options() == providers
        assert (session.device is not None) == (GPU in providers)
        if has_options:
            assert_options_are_whole(session.get_session_options())
        shape = [2, 3, 4] if has_options else ["batch", "rows", 4]
        assert session.get_inputs()[0].shape == shape
        assert_close(session.run(None, FEEDS), reference(onnx.load("model.onnx"), FEEDS))


def test_a_strict_session_stays_strict():
    session = load("session-bytes")
    with pytest.raises(pyweb.UnsupportedError, match="strict"):
        session.set_providers([CPU])
        session.run(None, FEEDS)


def test_session_options_open_and_take_effect():
    options = load("session-options")
    assert_options_are_whole(options)
    assert pyweb.InferenceSession("model.onnx", options).get_inputs()[0].shape == [2, 3, 4]


def test_run_options_open_and_take_effect():
    options, session = load("run-options"), load("session-defaults")
    assert type(options) is pyweb.RunOptions
    assert (options.logid, options.log_severity_level, options.log_verbosity_level) == ("run", 3, 1)
    assert options.only_execute_path_to_fetches
    assert options.get_run_config_entry("disable_synchronize_execution_providers") == "1"
    with pytest.raises(pyweb.Error, match="terminate"):
        session.run(None, FEEDS, options)
    options.terminate = False
    assert_close(session.run(None, FEEDS, options), reference(onnx.load("model.onnx"), FEEDS))
