"""The hard cases on the desktop. `browser/test_builds.py` runs them in Chromium."""

import pytest
from pyweb.host.conformance.judge import verdicts
from pyweb.host.conformance.runners import natively

from tests.hard_cases import FAMILIES, cases_of


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize("family", FAMILIES)
def test_hard_cases(family, device):
    cases = cases_of(family)
    found = zip(cases, verdicts(cases, natively, device), strict=True)
    assert {case.name: x.message for case, x in found if x.status == "failed"} == {}
