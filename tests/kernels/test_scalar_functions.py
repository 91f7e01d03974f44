"""The shaders' scalar functions against NumPy in float64, or against exact integers."""

import numpy as np
import pytest
from pyweb.host.doctor.scalar_cases import scalar_cases

from tests.graphs import result_of


@pytest.mark.parametrize("case", scalar_cases(), ids=lambda case: case.about)
def test_scalar_function(case):
    got = result_of(case.body, case.feeds)
    if case.relative_error:
        np.testing.assert_allclose(got, case.result, case.relative_error, 1e-30, strict=True)
    else:
        np.testing.assert_array_equal(got, case.result, strict=True)


def test_whole_powers_are_exact():
    feeds = {"a": np.float32([-2000, -2, 0]), "b": np.float32([2, 3, 0])}
    assert result_of("y = Pow(a, b)", feeds).tolist() == [4_000_000, -8, 1]
