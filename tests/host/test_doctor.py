"""`pyweb doctor`. tests/kernels runs all of its cases, so these run a few."""

import platform
import re
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from pyweb.host.cli import main
from pyweb.host.doctor.case import Case, difference
from pyweb.host.doctor.command import all_cases
from pyweb.host.doctor.examination import Examiner
from pyweb.host.doctor.further_cases import further_cases

import pyweb
from pyweb.kernels.core.step import Kernel
from tests.graphs import assert_close, noise, session_of
from tests.installing import run
from tests.kernel_cases import KERNEL_CASES, outside_oracle
from tests.planting import planted

PANELS = next(case for case in KERNEL_CASES if case.name == "matmul/tiled panels")


@pytest.fixture
def doctor(capsys):
    def command(*arguments):
        return main(["doctor", *arguments]), capsys.readouterr().out

    return command


def test_the_report_describes_the_system_and_each_variant(doctor):
    status, report = doctor("--variants", "software", "--only", "panels")
    assert status == 0
    for fact in (pyweb.__version__, platform.platform(), pyweb.Device().name):
        assert fact in report
    assert re.search(r"^library +(wgpu|Dawn), on \w+\n.*\ndriver +\S.*\nfeatures +\S", report, re.M)
    assert re.search(r"^ceilings +[\d,.]+ GFLOP/s in float32, [\d,.]+ GB/s$", report, re.M)
    assert re.search(r"^matmul/registers +1 +right$", report, re.M)
    assert re.search(r"^matmul/tiled +0 +not used here$", report, re.M)


def test_it_needs_no_onnxruntime():
    script = """import sys; sys.modules["onnxruntime"] = None
from pyweb.host.cli import main; sys.exit(main(["doctor", "--only", "pool/direct MaxPool"]))"""
    assert re.search(r"^1 case in \d+ s, none wrong", run(sys.executable, "-c", script), re.M)


def test_a_wrong_kernel_is_reported_with_a_setting_that_avoids_it(doctor):
    with planted("matmul/tiled"):
        status, report = doctor("--variants", "hardware", "--only", "panels")
        assert status == 1
        assert re.search(r"^matmul/tiled +1 +WRONG in 1$", report, re.M)
        assert re.search(r"^matmul/gemv +1 +right$", report, re.M)
        (setting,) = re.findall(r'"pyweb.variants", "(.*)"', report)
        avoiding = session_of(PANELS.model, setting)
        assert_close(avoiding.run(None, PANELS.feeds), outside_oracle(PANELS))
        status, report = doctor("--variants", setting, "--only", "panels")
    assert status == 0
    assert re.search(r"^matmul/registers +1 +right$", report, re.M)


@pytest.mark.parametrize(
    ("replacement", "fault"),
    [
        ("clamp(result[1], -65504.0, 65504.0)", "with one huge element in a"),
        ("select(0.0, result[1], (bitcast<u32>(result[1]) << 1) <= 0xff000000u)", "with NaN in a"),
        ("result[1] +", "DeviceError"),
    ],
    ids=["saturates", "drops NaN", "does not compile"],
)
def test_faults_that_ordinary_values_do_not_show(replacement, fault):
    with planted("matmul/tiled", replacement):
        outcome = Examiner(pyweb.Device(), ("hardware",)).examine(PANELS)
    assert any(x.startswith(fault) for x in outcome.faults)
    assert not any("ordinary" in x for x in outcome.faults)


def test_the_cases_that_only_the_doctor_has():
    """Of GGUF's formats one serves here, as tests/kernels has them all."""
    examiners = {x: Examiner(pyweb.Device(), (x,)) for x in ("hardware", "software")}
    for case in further_cases():
        if "gguf" in case.body:
            assert np.isfinite(case.expected[0]).all()
        if "gguf" not in case.body or case.about == "q4_k":
            assert examiners[case.family or "software"].examine(case).faults == (), case.name


def test_the_case_of_a_cache_reaches_its_kernel():
    case = next(x for x in further_cases() if x.kernel == "update/direct")
    with planted("update"):
        assert Examiner(pyweb.Device()).examine(case).faults


def test_every_kernel_has_a_case():
    def names(kind):
        own = {kind.name} if "name" in vars(kind) else set()
        return own.union(*map(names, kind.__subclasses__()))

    with_cases = {case.kernel.partition("/")[0] for case in all_cases()}
    assert names(Kernel) - with_cases == {"custom", "round"}  # a user's, and a part of matmul/int8


def test_a_huge_element_hides_no_error_in_the_small_ones():
    sample = next(x for x in PANELS.samples() if "huge" in x.about)
    assert difference(sample.expected, sample) is None
    got = sample.expected.copy()
    got[0, 5] += 0.05
    assert abs(got).max() > 1e6
    assert difference(got, sample).startswith("1 of 288 elements are wrong; y[0, 5] is")


def test_nan_is_no_right_result_for_an_infinity_in_a_product_of_floats():
    sample = next(x for x in PANELS.samples() if "infinities" in x.about)
    assert np.isinf(sample.expected).any()
    got = np.where(np.isinf(sample.expected), np.float32("nan"), sample.expected)
    assert "is nan, not" in difference(got, sample)


def test_a_fault_that_no_variant_avoids_is_not_given_a_remedy(doctor):
    wrong = mock.patch("pyweb.host.doctor.examination.difference", return_value="it is wrong")
    with wrong:
        status, report = doctor("--only", "pointwise/flat Sqrt")
    assert status == 1
    assert 'device="cpu"' in report
    assert "pyweb.variants" not in report


def test_a_case_is_skipped_where_its_feature_is_missing():
    case = next(case for case in KERNEL_CASES if case.needs == "dot4")
    assert Examiner(pyweb.Device(), ("hardware", "portable")).examine(case) is None


def test_factors_in_float16_pass_only_where_the_case_allows_them():
    a, b = noise(40, 200), noise(200, 50)
    case = Case("matmul/tiled", "", "y = MatMul(a, b)", {"a": a}, {"b": b})
    rounded = a.astype(np.float16).astype(np.float32) @ b.astype(np.float16).astype(np.float32)
    assert difference(rounded, next(case.samples()))
    assert not difference(rounded, next(replace(case, rounds_to_float16=True).samples()))


def test_bad_arguments_are_refused(capsys):
    assert main(["doctor", "--only", "no such case"]) == 1
    assert main(["doctor", "--variants", "matmul=fast", "--only", "panels"]) == 1
    errors = capsys.readouterr().err
    assert "no case is called" in errors
    assert "'matmul=fast' names no variant" in errors
