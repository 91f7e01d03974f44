"""ONNX's node cases on the desktop, and the command that reports on them."""

from collections import Counter
from fnmatch import filter as matching
from xml.etree import ElementTree

import onnx
import pytest
from pyweb.host.cli import main
from pyweb.host.conformance.cases import node_cases
from pyweb.host.conformance.judge import EXCEPTIONS, known_reason

from tests import operator_docs
from tests.graphs import model_of, noise


def test_node_cases_on_the_gpu_and_the_page_that_reports_them():
    found = operator_docs.conformance("webgpu")
    assert {case.name: x.message for case, x in found if x.status == "failed"} == {}
    assert [
        case.name for case, x in found if "passed" in x.status and known_reason(case.name)
    ] == []
    statuses = Counter(x.status for _, x in found)
    assert statuses["passed"] >= 1950
    assert statuses["passed"] + statuses["passed on the host"] >= 2185
    assert operator_docs.PAGE.read_text("utf-8") == operator_docs.page(found), "run make operators"


def test_node_cases_on_the_cpu():
    found = operator_docs.conformance("cpu")
    assert {case.name: x.message for case, x in found if x.status == "failed"} == {}


def test_every_known_exception_names_a_case():
    names = [case.name for case in node_cases()]
    patterns = [pattern for entry in EXCEPTIONS["exception"] for pattern in entry["cases"]]
    assert [pattern for pattern in patterns if not matching(names, pattern)] == []


@pytest.mark.parametrize("where", [[], ["--browser", "chromium", "--browser", "native"]])
def test_a_users_own_folders(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    x = noise(3)
    for name, expected in [("right", -x), ("<b>wrong", x)]:
        data = tmp_path / "mine" / name / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(model_of("y = Neg(x)", {"x": x}), data.parent / "model.onnx")
        onnx.save_tensor(onnx.numpy_helper.from_array(x), data / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(expected), data / "output_0.pb")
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
