"""ONNX's node cases on the desktop, in parts that workers can share."""

import functools
from collections import Counter
from fnmatch import filter as matching

import pytest
from pyweb.host.conformance.cases import node_cases
from pyweb.host.conformance.judge import EXCEPTIONS, known_reason, verdicts
from pyweb.host.conformance.runners import natively

from tests import operator_docs

PARTS = 24
all_cases = functools.cache(node_cases)


def cases_of(part):
    """Neighbours by name stay together, since they share programs."""
    size = -(-len(all_cases()) // PARTS)
    return all_cases()[part * size : (part + 1) * size]


def judged(once, part, device):
    cases = cases_of(part)
    found = once(f"node cases {part} {device}", lambda _: list(verdicts(cases, natively, device)))
    return list(zip(cases, found, strict=True))


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_node_cases(once, device, part):
    found = judged(once, part, device)
    assert {case.name: x.message for case, x in found if x.status == "failed"} == {}


def test_every_known_exception_names_a_case():
    names = [case.name for case in all_cases()]
    patterns = [pattern for entry in EXCEPTIONS["exception"] for pattern in entry["cases"]]
    assert [pattern for pattern in patterns if not matching(names, pattern)] == []


def test_the_totals_and_the_page_that_reports_them(once):
    found = [pair for part in range(PARTS) for pair in judged(once, part, "webgpu")]
    assert len(found) == len(all_cases())
    assert [
        case.name for case, x in found if "passed" in x.status and known_reason(case.name)
    ] == []
    statuses = Counter(x.status for _, x in found)
    assert statuses["passed"] >= 1950
    assert statuses["passed"] + statuses["passed on the host"] >= 2185
    assert operator_docs.PAGE.read_text("utf-8") == operator_docs.page(found), "run make operators"
