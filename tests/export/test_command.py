"""`pyweb export`, and the folder that it leaves."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

import pyweb
from pyweb.export import files
from tests.browser.unreliable import hosting
from tests.graphs import assert_close, model_of, noise, ort, session_of
from tests.installing import run
from tests.plan.storing import plans_for

FEEDS = {"x": noise(40, 32)}
COMMAND = [sys.executable, "-m", "pyweb.host", "export"]


def product(seed=0, body="p = MatMul(x, w) y = Softmax(p)"):
    return model_of(body, FEEDS, {"w": noise(32, 300, seed=seed)}, axes={"x": ["n", 32]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(product(), "a.onnx")
    onnx.save(product(seed=1), "b.onnx")


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}


def plans_of(family):
    entry = json.loads(Path("out/model.json").read_text())["plans"][family]
    return json.loads(gzip.decompress(Path("out", entry["file"]).read_bytes()))


def test_it_checks_its_work_and_says_what_it_takes(capsys):
    assert main(["export", "a.onnx", "-o", "out", "--dim", "n=2:500"]) == 0
    printed = capsys.readouterr().out
    assert "It takes n from 2 to 500." in printed
    assert "agrees with the model at 4 sizes" in printed
    assert len(contents()["pyweb.js"]) < 50_000
    assert {tuple(x["features"]) for x in plans_of("hardware")["plans"]} == {(), ("subgroups",)}


def test_it_checks_a_model_that_draws_random_numbers(capsys):
    onnx.save(product(body="r = RandomNormalLike(x) y = MatMul(r, w)"), "noisy.onnx")
    assert main(["export", "noisy.onnx", "-o", "out"]) == 0
    assert "agrees with the model at 4 sizes" in capsys.readouterr().out


def test_it_needs_neither_a_gpu_nor_node_and_is_reproducible():
    bare = {"PATH": "", "VK_ICD_FILENAMES": "absent", "WGPU_BACKEND_TYPE": "Vulkan"}
    bare["__EGL_VENDOR_LIBRARY_FILENAMES"] = "absent"
    assert "no adapter here" in run(*COMMAND, "a.onnx", "-o", "out", env=os.environ | bare)
    assert_close(session_of("out/model.json").run(None, FEEDS), ort(product(), FEEDS))
    first = contents()
    assert main(["export", "a.onnx", "-o", "out", "--no-check"]) == 0
    assert contents() == first


def test_a_new_export_replaces_the_old_and_keeps_the_users_files():
    main(["export", "a.onnx", "-o", "out", "--no-check"])
    first = contents()
    Path("out/index.html").write_text("mine")
    Path("out/weights-of-mine.bin").write_text("mine")
    main(["export", "b.onnx", "-o", "out", "--no-check"])
    second = contents()
    assert second["index.html"] == second["weights-of-mine.bin"] == b"mine"
    assert len(second) == len(first) + 1
    assert_close(session_of("out/model.json").run(None, FEEDS), ort(product(seed=1), FEEDS))


def test_an_export_that_is_wrong_or_is_killed_leaves_the_old_one(monkeypatch, capsys):
    main(["export", "a.onnx", "-o", "out", "--no-check"])
    good, hashed = contents(), files._hashed

    def reversing_weights(write, data, **name):
        return hashed(write, data[4:] + data[:4] if name["stem"] == "weights" else data, **name)

    monkeypatch.setattr(files, "_hashed", reversing_weights)
    assert main(["export", "b.onnx", "-o", "out"]) == 1
    assert "the export's 'y' differs from the session's" in capsys.readouterr().err
    with subprocess.Popen([*COMMAND, "b.onnx", "-o", "out"]) as process:
        while not list(Path("out").glob(".draft-*/*/plans-*")):
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    assert contents() == good


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.onnx", "-o", "b.onnx"], "is a file"),
        (["a.onnx", "-o", "other"], "its format is not pyweb-model"),
        (["a.onnx", "-o", "out", "--dim", "m=1:2"], "no dynamic axis 'm'. It has ['n']"),
        (["fed.onnx", "-o", "out"], "the values of ['shape'] decide shapes. Give a sample with -i"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    Path("other").mkdir()
    Path("other/model.json").write_text('{"format": "layers-model"}')
    onnx.save(
        model_of("y = Expand(x, shape)", {"x": noise(1), "shape": np.int64([2, 2])}), "fed.onnx"
    )
    assert main(["export", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-4], "bytes, and not"), (lambda data: data[::-1], "has been altered")],
)
def test_a_damaged_shard_is_an_error(damage, message):
    main(["export", "a.onnx", "-o", "out", "--no-check"])
    for shard in Path("out").glob("weights-*"):
        shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(pyweb.ModelError, match=message):
        session_of("out/model.json").run(None, FEEDS)


def test_another_version_is_refused():
    main(["export", "a.onnx", "-o", "out", "--no-check"])
    manifest = json.loads(Path("out/model.json").read_text())
    assert (manifest["format"], manifest["version"]) == ("pyweb-model", 2)
    Path("out/model.json").write_text(json.dumps(manifest | {"version": 3}))
    with pytest.raises(pyweb.ModelError, match="its version is 3"):
        session_of("out/model.json")


def test_a_tuning_serves_its_adapter_alone():
    onnx.save(model_of("y = MatMul(x, w)", FEEDS, {"w": noise(32, 48)}), "static.onnx")
    device = pyweb.Device()
    (plan,) = plans_for(session_of("static.onnx"), FEEDS)
    key, candidates = plan.gpu_stages[0].dispatches[0].tunable
    tuned = {key: candidates[-1]}
    header = {"format": "pyweb-tuning", "version": 1}
    Path("tuning.json").write_text(json.dumps(header | {"adapters": {device.name: tuned}}))
    assert main(["export", "static.onnx", "-o", "out", "--tuning", "tuning.json"]) == 0
    stored = plans_of("software" if device.is_software else "hardware")
    assert [x["adapter"] for x in stored["plans"]] == [device.name, None]
    session = pyweb.InferenceSession("out/model.json", device=pyweb.Device())
    session.run(None, FEEDS)
    (used,) = session.device._programs._pipelines
    assert used.wgsl == stored["programs"][0]["wgsl"] != stored["programs"][1]["wgsl"]


def test_a_sequence_is_given_by_its_items(capsys):
    model = model_of("y = ConcatFromSequence <axis = 0> (s)", {})
    model.graph.input.append(onnx.helper.make_tensor_sequence_value_info("s", 1, None))
    onnx.save(model, "joined.onnx")
    items = [noise(2), noise(3)]
    np.save("s.0.npy", items[0])
    np.save("other.npy", items[1])
    command = ["export", "joined.onnx", "-o", "out"]
    for given, message in [
        ([], "Give its items with -i s.0=FILE"),
        (["-i", "s.0.npy", "-i", "s.2=other.npy"], "the item 's.1' is missing"),
        (["-i", "s.0.npy", "-i", "s=other.npy"], "input 's' is given twice"),
    ]:
        assert main([*command, *given]) == 1
        assert message in capsys.readouterr().err
    assert main([*command, "-i", "s.1=other.npy", "-i", "s.0.npy"]) == 0
    assert_close(session_of("out/model.json").run(None, {"s": items}), [np.concatenate(items)])
    for name, *options in [["run", "-o", "y.npz"], ["explain"], ["check"], ["profile"]]:
        assert main([name, "joined.onnx", "-i", "s.1=other.npy", "-i", "s.0.npy", *options]) == 0
    assert_close([np.load("y.npz")["y"]], [np.concatenate(items)])


def test_files_are_found_after_a_redirect_and_with_the_query(tmp_path):
    assert main(["export", "a.onnx", "-o", "out", "--dim=n=40", "--no-check"]) == 0
    with hosting(tmp_path) as host:
        host.faults = {"GET /latest.json": "/out/model.json?token=secret"}
        assert_close(session_of(f"{host.url}latest.json").run(None, FEEDS), ort(product(), FEEDS))
        assert all(asked.endswith("?token=secret") for asked, _ in host.log[1:])
        Path("out/model.json").rename("stored.json")
        host.faults = {"GET /out/model.json": "/stored.json"}  # as the hub does
        session = session_of(f"{host.url}out/model.json")
        assert_close(session.run(None, FEEDS), ort(product(), FEEDS))
