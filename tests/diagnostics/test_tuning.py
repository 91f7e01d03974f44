"""The tuner, the profiler and warming up."""

import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from pyweb.host.cli import main

import pyweb
from pyweb.devices.native.gpu import NativeGpu
from tests.graphs import assert_close, explain, kernels_of, model_of, noise, reference, session_of
from tests.kernel_cases import block_weights
from tests.planting import planted

FEEDS = {"x": noise(40, 32)}
MODEL = model_of('["product"] p = MatMul(x, w) y = Relu(p)', FEEDS, {"w": noise(32, 48)})
# As the first release wrote it.
VERSION_1 = """{"format": "pyweb-tuning", "version": 1, "adapters": {"ADAPTER": {
    "matmul float32 1x40x48 1x40x32 1x32x48, tiled 8 8 4": "registers 8 1 8"}}}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")


def opened(model=MODEL, **entries):
    options = pyweb.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(f"pyweb.{key}", value)
    return pyweb.InferenceSession(model, options, device="webgpu")


def stored():
    return json.loads(Path("tuning.json").read_text())["adapters"]


def test_a_stored_file_overrules_the_rules(server):
    Path("tuning.json").write_text(VERSION_1.replace("ADAPTER", pyweb.Device().name))
    for location in ("tuning.json", f"{server}/tuning.json"):
        session = opened(tuning_file=location, variants="hardware")
        (kernel,) = explain(session, FEEDS).kernels
        assert (kernel.name, kernel.reason[:5]) == ("matmul/registers", "tuned")
        assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))


def test_the_command_adds_to_a_file_and_never_takes_a_wrong_kernel(capsys):
    Path("tuning.json").write_text(VERSION_1)
    with planted("matmul/tiled"):
        assert (
            main(
                [
                    "tune",
                    "model.onnx",
                    "-o",
                    "tuning.json",
                    "--variants",
                    "software",
                    "--as",
                    "other",
                ]
            )
            == 0
        )
    assert "tiled 8 8 4 failed or gave another result" in capsys.readouterr().out
    adapters = stored()
    assert adapters["ADAPTER"] == json.loads(VERSION_1)["adapters"]["ADAPTER"]
    assert adapters["other"] == adapters[pyweb.Device().name]
    assert [tiling.split()[0] for tiling in adapters["other"].values()] == ["registers"]


@pytest.mark.parametrize("invalid", [(0, 1), (9, 3)])
def test_a_tiling_without_a_valid_time_never_wins(invalid, monkeypatch):
    """Only the first runs, which time the rules' own tiling, get real timestamps."""
    read, calls = NativeGpu._read_stamps, itertools.count()
    monkeypatch.setattr(
        NativeGpu, "_read_stamps", lambda *x: read(*x) if next(calls) < 3 else list(invalid)
    )
    session = opened(tuning_file="tuning.json", tuning_seconds="600", variants="software")
    session.run(None, FEEDS)
    ((work, tiling),) = stored()[session.device.name].items()
    assert work.endswith(tiling)


def test_a_session_tunes_within_its_budget():
    session = opened(tuning_file="tuning.json", tuning_seconds="0.000001")
    assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))
    assert session.stats.plans_built == 1
    session = opened(tuning_file="tuning.json", tuning_seconds="600")
    assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))
    assert len(stored()[session.device.name]) == 1


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (VERSION_1[:70], "Unterminated|Expecting"),
        ("[1]", "not a tuning file"),
        (VERSION_1.replace(": 1,", ": 9,"), "version is 9"),
        (VERSION_1.replace('"registers 8 1 8"', "7"), "damaged"),
        (VERSION_1, "it is for"),
    ],
)
def test_a_damaged_or_foreign_file_is_ignored_and_left_alone(content, reason):
    Path("tuning.json").write_text(content)
    with pytest.warns(RuntimeWarning, match=reason):
        session = opened(tuning_file="tuning.json")
    assert_close(session.run(None, FEEDS), reference(MODEL, FEEDS))
    assert Path("tuning.json").read_text() == content


def test_the_profile_has_a_row_for_each_kernel_and_a_trace(capsys):
    assert main(["profile", "model.onnx", "--repeats", "2", "--trace", "trace.json"]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("matmul/", "MatMul Relu", "GFLOP/s", "of ceiling"))
    events = [x for x in json.loads(Path("trace.json").read_text()) if x["cat"] == "Node"]
    assert [(x["args"]["operations"], x["args"]["nodes"]) for x in events] == [
        (2 * 40 * 32 * 48, ["product", "y"])
    ] * 2
    assert all(x["ph"] == "X" and x["dur"] > 0 for x in events)


def test_after_warming_up_a_run_builds_nothing():
    model = model_of("y = MatMul(x, w)", FEEDS, {"w": noise(32, 48)}, axes={"x": ["n", 32]})
    session = pyweb.InferenceSession(model, device=pyweb.Device())
    session.warmup([{"x": (1, 32)}, {"x": (40, 32)}])
    before = session.stats
    for feeds in (FEEDS, {"x": noise(1, 32)}):
        assert_close(session.run(None, feeds), reference(model, feeds))
    after = session.stats
    assert after.programs_compiled == before.programs_compiled > 0
    assert after.plans_built == before.plans_built


def test_rehearsals_leave_seeded_numbers_as_they_are():
    body = "r = RandomUniformLike <seed = 7.0> (x) y = MatMul(r, w)"
    model = model_of(body, FEEDS, {"w": noise(32, 48)})
    plain, warm, checked = (session_of(model) for _ in range(3))
    tuned = opened(model, tuning_file="tuning.json", tuning_seconds="1")
    warm.warmup()
    assert checked.check(FEEDS) is None
    draws = [plain.run(None, FEEDS) for _ in range(2)]
    assert (draws[0][0] != draws[1][0]).any()
    for session in (warm, checked, tuned):
        for expected in draws:
            assert_close(session.run(None, FEEDS), expected)


def test_an_entry_for_one_row_leaves_the_kernel_for_many_alone():
    attributes, (b, s) = block_weights(256, 64)
    attributes = attributes.replace(">", ", accuracy_level = 4>")
    body, many = f"y = com.microsoft.MatMulNBits {attributes} (a, b, s)", {"a": noise(128, 256)}
    model = model_of(body, many, {"b": b, "s": s}, axes={"a": ["n", 256]})
    options = {"tuning_file": "tuning.json", "variants": "hardware"}
    opened(model, **options, tuning_seconds="600").run(None, {"a": noise(1, 256)})
    assert len(stored()[pyweb.Device().name]) == 1
    assert kernels_of(opened(model, **options), many) == ["round/int8", "matmul/int8"]


def test_an_entry_for_few_keys_leaves_the_kernel_for_many_alone():
    def feeds(keys):
        return {"q": noise(3, 2, 8), "kt": noise(3, 8, keys), "v": noise(3, keys, 8)}

    body = "p = MatMul(q, kt) w = Softmax(p) y = MatMul(w, v)"
    model = model_of(body, feeds(9), axes={"kt": [3, 8, "n"], "v": [3, "n", 8]})
    options = {"tuning_file": "tuning.json", "variants": "hardware"}
    opened(model, **options, tuning_seconds="600").run(None, feeds(9))
    assert any(key.startswith("attention") for key in stored()[pyweb.Device().name])
    assert "attention/merge" in kernels_of(opened(model, **options), feeds(4500))


def test_the_command_says_when_it_stored_nothing(capsys, monkeypatch):
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)  # a second a trial
    monkeypatch.setattr("pyweb.diagnostics.tuner.time", clock)
    onnx.save(model_of("y = Relu(x)", FEEDS), "plain.onnx")
    Path("full.json").write_text(VERSION_1.replace("ADAPTER", pyweb.Device().name))
    for arguments, reason in [
        ("plain.onnx --as other", "no kernel of this model"),
        ("model.onnx --seconds 1", "the time ran out"),
        ("model.onnx -o full.json --variants hardware", "the file already has"),
    ]:
        assert main(["tune", *arguments.split()]) == 0
        assert re.fullmatch(f"Nothing new was stored in .*: {reason}.*\n", capsys.readouterr().out)
    assert not Path("pyweb-tuning.json").exists()
