"""Models are exported once, and then run by Python's executor and by JavaScript's."""

import functools
import json
from dataclasses import replace

import pytest
from pyweb.host.conformance.judge import verdict_of
from pyweb.host.conformance.runners import export_cases, request_for, stored_natively

from pyweb.api.cases import decode
from tests.export.exporting import dynamic_cases, export, one_case_an_operator
from tests.graphs import FAMILIES, assert_close, session_of
from tests.hard_cases import cases_of
from tests.installing import ROOT

NEEDS_A_RANGE = {"a body that reads its sequence", "inserting at the front"}
RUN_CASES = """async ([page, folder, request]) =>
    (await import(page)).runCases(pyweb, folder, JSON.parse(request))"""


def in_node(node, folder, cases):
    page = (ROOT / "host/conformance/page.js").as_uri()
    request = request_for(cases, "webgpu")
    return json.loads(node.evaluate(RUN_CASES, [page, f"{folder.as_uri()}/", request]))


def verdicts_of_both(node, folder, cases):
    """Yields the verdicts of each executor, by the name of their case."""
    exported = export_cases(cases, folder)
    in_python = functools.partial(stored_natively, folder, device="webgpu")
    for run in (in_python, functools.partial(in_node, node, folder)):
        pairs = zip(cases, exported.answers(run), strict=True)
        yield {case.name: verdict_of(case, answer) for case, answer in pairs}


@pytest.mark.parametrize(
    ("number", "case"), list(enumerate(dynamic_cases())), ids=lambda x: getattr(x, "name", "")
)
def test_sizes_that_were_never_traced(node, tmp_path, number, case):
    path = export(case.model, tmp_path / "0", case.runs[0][0])
    for family in FAMILIES:
        session = session_of(path, family)
        for feeds, wanted in case.runs:
            assert_close(session.run(None, feeds), wanted)
        assert session.stats.plans_built == 0
    (answer,) = in_node(node, tmp_path, [replace(case, variants=FAMILIES[number % 2])])
    assert "error" not in answer
    for got, (_, wanted) in zip(decode(answer["outputs"]), case.runs, strict=True):
        assert_close(got, wanted)


def test_one_node_case_of_each_operator(node, tmp_path):
    for found in verdicts_of_both(node, tmp_path, list(one_case_an_operator())):
        assert {name: x.message for name, x in found.items() if x.status == "failed"} == {}
        assert sum(x.status == "passed" for x in found.values()) >= 170


def test_plans_for_any_size(node, tmp_path):
    for found in verdicts_of_both(node, tmp_path, cases_of("any_size")):
        assert {name: x.message for name, x in found.items() if x.status != "passed"} == {}


def test_loops(node, tmp_path):
    for found in verdicts_of_both(node, tmp_path, cases_of("loops")):
        failed = {name: x.message for name, x in found.items() if x.status == "failed"}
        assert failed.keys() == NEEDS_A_RANGE, failed
        assert all("Give a short range for one of ['length']" in x for x in failed.values())
