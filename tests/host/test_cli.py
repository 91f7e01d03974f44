"""The `pyweb` command."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest
from pyweb.host.bench import measure
from pyweb.host.cli import main

import pyweb
from tests.graphs import assert_close, model_of, noise, reference

FEEDS = {"a": noise(2, 8), "b": noise(2, 4)}
MODEL = model_of(
    "p = MatMul(a, w) s = Sub(p, b) file = Relu(s)",
    FEEDS,
    {"w": noise(8, 4)},
    ["file"],
    {"a": ["rows", 8], "b": ["rows", 4]},
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("both.npz", **FEEDS)
    np.save("first.npy", FEEDS["a"])
    np.save("b.npy", FEEDS["b"])
    onnx.save_tensor(onnx.numpy_helper.from_array(FEEDS["b"], "b"), "input_0.pb")


def test_devices(capsys):
    assert main(["devices"]) == 0
    assert pyweb.Device().name in capsys.readouterr().out


@pytest.mark.parametrize(
    "inputs",
    [
        "-i both.npz",
        "-i b=b.npy -i a=first.npy",
        "-i b.npy -i first.npy",
        "-i input_0.pb -i first.npy",
    ],
)
def test_run_reads_inputs_and_saves_outputs(inputs, capsys):
    assert main(f"run model.onnx {inputs} -o out.npz".split()) == 0
    assert_close([np.load("out.npz")["file"]], reference(MODEL, FEEDS))
    assert "[2, 4]" in capsys.readouterr().out


def test_run_generates_inputs(capsys):
    assert main(["run", "model.onnx", "--dim", "rows=5"]) == 0
    assert "[5, 4]" in capsys.readouterr().out


def test_run_saves_sequences_and_maps():
    body = "s = SplitToSequence(a) m = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5, 6, 7]> (b)"
    onnx.save(model_of(body, FEEDS, outputs="sm"), "model.onnx")
    assert main(["run", "model.onnx", "-i", "both.npz", "-o", "out.npz"]) == 0
    saved = np.load("out.npz")
    assert_close([saved["s.1"], saved["m.6"]], [FEEDS["a"][1:], FEEDS["b"][:, 2]])


def test_explain(capsys):
    assert main(["explain", "model.onnx", "--variants", "hardware"]) == 0
    text = capsys.readouterr().out
    for part in ("3 nodes become 1 dispatch", "matmul/gemv", "MatMul Sub Relu", "at most 4 rows"):
        assert part in text
    assert main(["explain", "model.onnx", "--device", "cpu"]) == 0
    assert 'the device is "cpu"' in capsys.readouterr().out
    assert main(["explain", "model.onnx", "--wgsl", "1"]) == 0
    assert "@compute" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run b.npy", "not valid ONNX"),
        ("run model.onnx -i first.npy", "'b' (float32 [rows, 4]) is missing"),
        ("run model.onnx -i c=b.npy", "no input 'c'"),
        ("run model.onnx -i a=b.npy -i b.npy", "is float32 [2, 4]"),
        ("run model.onnx -i both.npz -i b.npy", "given twice"),
        ("run model.onnx -i model.onnx", "is no .npy"),
        ("run model.onnx -i absent.npy", "absent.npy"),
        ("run model.onnx -i both.npz -o both.npz", "would overwrite"),
        ("run model.onnx --dim row=2", "no dynamic axis 'row'"),
        ("explain strange.onnx", "One\\nTwo (node 'a'), Three (node 'y')"),
        ("bench -k nothing", "no case"),
    ],
)
def test_a_failure_is_one_line(command, cause, capsys):
    strange = model_of("a = One(x) y = Three(a)", {"x": noise(1)})
    strange.graph.node[0].op_type = "One\nTwo"
    onnx.save(strange, "strange.onnx")
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("what", [["model.onnx"], ["-k", "gemv"]])
def test_bench_checks_then_times(what, tmp_path, capsys):
    assert main(["bench", *what, "--repeats", "2", "--json", "out.json"]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    (case,) = report["cases"]
    assert case["errors"]["pyweb"] < 1e-4
    assert len(case["timings"]["pyweb"]["samples"]) == 2
    assert (case["ratio"] is None) == ("peer" in case["problems"])
    assert ("no way to deploy" in capsys.readouterr().out) == report["software"]


def test_explain_prints_a_shader_whatever_the_code_page():
    command = [sys.executable, "-m", "pyweb.host", "explain", "model.onnx", "--wgsl", "1"]
    as_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    feeds = {"q": noise(9, 4), "kt": noise(4, 9), "v": noise(9, 4)}
    onnx.save(model_of("p = MatMul(q, kt) w = Softmax(p) y = MatMul(w, v)", feeds), "model.onnx")
    process = subprocess.run(command, env=as_on_windows, capture_output=True, check=True)
    assert "kᵀ" in process.stdout.decode()


def test_commands_take_a_url_with_external_data(server, capsys):
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "split.onnx", **external)
    assert main(["bench", f"{server}/split.onnx", "--repeats", "1"]) == 0
    assert main(["check", f"{server}/split.onnx"]) == 0
    assert main(["quantize", f"{server}/split.onnx", "--to", "float16", "-o", "half.onnx"]) == 0
    assert onnx.load("half.onnx").graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_a_download_leaves_no_file_that_windows_could_not_delete(server, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    session = pyweb.InferenceSession(f"{server}/model.onnx")
    assert not list(temporary.iterdir())
    assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))


def test_bench_does_not_time_a_wrong_result(tmp_path, monkeypatch):
    monkeypatch.setattr(pyweb.InferenceSession, "run", lambda *_: [noise(1, 4)])
    assert main(["bench", "model.onnx", "--json", "out.json"]) == 1
    (case,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert "pyweb" not in case["timings"]


def test_a_nan_never_passes_the_check():
    assert measure.error_of([np.float32([1, np.nan])], [np.float32([1, 2])]) == np.inf


def test_bench_times_a_stepwise_case_beside_the_cpu_provider(tmp_path, capsys):
    assert main(["bench", "-k", "stepwise top", "--repeats", "1", "--json", "out.json"]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    (case,) = report["cases"]
    assert case["errors"] == {"pyweb": 0}
    ours, theirs = (case["timings"][runner]["median"] for runner in ("pyweb", "cpu"))
    assert case["slowdown"] == ours / theirs
    text = capsys.readouterr().out
    assert (" met " in text) == (ours < 50 or ours <= 60 * theirs)
    assert ("no way to deploy" in text) == report["software"]
