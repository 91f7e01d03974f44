"""Every operator and every kernel variant, on two builds of Chromium."""

from contextlib import closing

import numpy as np
import pytest
from pyweb.host.conformance.cases import Case
from pyweb.host.conformance.judge import verdicts
from pyweb.host.conformance.runners import InBrowser

from tests.export.exporting import one_case_an_operator
from tests.hard_cases import FAMILIES, cases_of
from tests.installing import ROOT
from tests.kernel_cases import KERNEL_CASES

BUILDS = {"installed": "chromium", "older": str(ROOT / ".browsers/older/usr/lib/chromium/chromium")}


def one_case_a_variant():
    for case in KERNEL_CASES:
        expected = case.expected
        share = 2e-3 if expected[0].dtype == np.float16 else 1e-5
        atol = share * float(abs(expected[0]).max())
        yield Case(case.name, case.model, [(case.feeds, expected)], 0, atol, case.variants)


@pytest.mark.parametrize("sample", [one_case_an_operator, one_case_a_variant])
@pytest.mark.parametrize("build", BUILDS)
def test_conformance(playwright, runtime_site, runtime_folder, build, sample):
    cases = list(sample())
    with closing(
        InBrowser(playwright, BUILDS[build], site=runtime_site, folder=runtime_folder)
    ) as runner:
        found = zip(cases, verdicts(cases, runner), strict=True)
        assert {case.name: x.message for case, x in found if x.status == "failed"} == {}


@pytest.fixture(scope="module")
def runner(playwright, runtime_site, runtime_folder):
    with closing(
        InBrowser(playwright, "chromium", site=runtime_site, folder=runtime_folder)
    ) as opened:
        yield opened


@pytest.mark.parametrize("family", FAMILIES)
def test_hard_cases(runner, family):
    cases = cases_of(family)
    found = zip(cases, verdicts(cases, runner), strict=True)
    assert {case.name: x.message for case, x in found if x.status == "failed"} == {}


def test_float16_is_covered_without_the_feature(browser, runtime_site):
    """This adapter has no shader-f16, so the float16 cases above ran without it."""
    assert any("float16" in case.name for case in KERNEL_CASES)
    with closing(browser.new_page()) as page:
        page.goto(f"{runtime_site}blank.html")
        features = page.evaluate("async () => [...(await navigator.gpu.requestAdapter()).features]")
    assert "shader-f16" not in features
