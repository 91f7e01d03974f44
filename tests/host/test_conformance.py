"""`pyweb conformance`, on a user's own folders of cases."""

import re
import shutil
from datetime import date
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

from tests.graphs import model_of, noise

LFS = "version https://git-lfs.github.com/spec/v1\n"


@pytest.mark.parametrize("where", [[], ["--browser", "chromium", "--browser", "native"]])
def test_a_users_own_folders(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    x = noise(3)
    for name, expected in [("right", -x), ("<b>wrong", x)]:
        write_case(tmp_path / "mine" / name, model_of("y = Neg(x)", {"x": x}), (x, expected))
    assert main(["conformance", "mine", "-k", "mine and not wrong"]) == 0
    assert main(["conformance", "mine", *where]) == 1
    suites = ElementTree.parse("conformance.xml").getroot()
    assert len(suites) == (2 if where else 1)
    for suite in suites:
        assert [(case.get("name"), len(case)) for case in suite] == [
            ("mine/<b>wrong", 1),
            ("mine/right", 0),
        ]
    assert "&lt;b&gt;wrong" in (tmp_path / "conformance.html").read_text()


def write_case(folder, model, *data_sets):
    for number, (x, y) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(x), data / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(y), data / "output_0.pb")
    onnx.save(model, folder / "model.onnx")


def test_a_failure_is_located_and_stops_no_other_case(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = np.zeros(500, np.float32)
    model, off = model_of("y = Neg(x)", {"x": x}), np.where(np.arange(500) == 321, 4.5, x)
    write_case(tmp_path / "mine/test_bernoulli_sampler", model, (x, x), (x, np.float32(off)))
    for name in ("right", "unreadable"):
        write_case(tmp_path / "mine" / name, model, (x, x))
    (tmp_path / "mine/unreadable/model.onnx").write_text("<html>")
    assert main(["conformance", "mine/test_bernoulli_sampler"]) == 1
    assert main(["conformance", "mine"]) == 1
    printed, report = capsys.readouterr().out, (tmp_path / "conformance.html").read_text()
    assert "1 passed" in printed
    assert "2 failed" in printed
    assert "conformance.html" in printed
    assert date.today().isoformat() in report
    for part in ("test_data_set_1", "y", "4.5"):
        assert all(re.search(rf"\b{part}\b", text) for text in (printed, report))


def test_every_model_without_readable_data_fails_and_names_the_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, data = noise(3), "test_data_set_0"
    faults = {
        "bare": (lambda at: shutil.rmtree(at / data), "model.onnx has no test_data_set_"),
        "zoo": (lambda at: (at / data).rename(at / "test_data_0"), "test_data_0"),
        "no model": (lambda at: (at / "model.onnx").unlink(), "needs one .onnx file"),
        "no output": (lambda at: (at / data / "output_0.pb").unlink(), f"{data} has 0 output_"),
        "empty model": (lambda at: (at / "model.onnx").write_text(""), "model.onnx cannot"),
        "empty": (lambda at: (at / data / "input_0.pb").write_text(""), f"{data}/input_0.pb"),
        "pointer": (lambda at: (at / data / "output_0.pb").write_text(LFS), f"{data}/output_0.pb"),
        "settings": (lambda at: (at / "data.json").write_text("[]"), "data.json cannot"),
    }
    for name in (*faults, "../elsewhere"):
        write_case(tmp_path / "mine" / name, model_of("y = Neg(x)", {"x": x}), (x, -x))
    (tmp_path / "mine/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "mine/loop").symlink_to(tmp_path / "mine")
    for name, (damage, _) in faults.items():
        damage(tmp_path / "mine" / name)
    assert main(["conformance", "mine"]) == main(["conformance", "mine/bare"]) == 1
    printed = capsys.readouterr().out
    assert "1 passed" in printed
    for name, (_, message) in faults.items():
        assert re.search(f"FAILED mine/{name}: .*{message}", printed), name


@pytest.mark.models
def test_a_case_of_90_megabytes_runs_in_a_browser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, index = np.arange(22_500_000, dtype=np.int32), np.int64([22_000_001])
    model = model_of("y = Gather(w, x)", {"x": index}, {"w": table})
    write_case(tmp_path / "large", model, (index, table[index]))
    assert main(["conformance", "large", "--browser", "chromium"]) == 0
