"""No result may rest on what fast math drops: a constant infinity or NaN, or a sum's order."""

import re

import numpy as np
import pytest

from tests.graphs import FAMILIES, assert_close, explain, model_of, noise, reference, session_of
from tests.kernel_cases import KERNEL_CASES

# The bits of an infinity, a NaN or the largest float, as a float that the compiler can see.
KNOWN_BITS = re.compile(r"(bitcast<\w+(<f32>)?>|\bfrom_bits)\((vec4\()?0x[7f]f([89a-f]|7f{5})")
HUGE_LITERAL = re.compile(r"\d[eE]\+?3\d\b")
LOWEST = np.finfo(np.float32).min


def assert_hides_special_numbers(session, feeds):
    for kernel in explain(session, feeds).kernels:
        code = re.sub("//.*", "", kernel.wgsl)
        assert not KNOWN_BITS.search(code), kernel.name
        assert not HUGE_LITERAL.search(code), kernel.name


def test_no_kernel_shows_the_compiler_a_special_number():
    for case in KERNEL_CASES:
        assert_hides_special_numbers(session_of(case.model, case.variants), case.feeds)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, np.nan])
def test_a_models_own_mask_is_loaded_when_it_runs(family, hidden):
    body = """m = Where(keep, zero, hidden) p = MatMul(q, kt) s = Add(p, m)
        w = Softmax(s) y = MatMul(w, v)"""
    feeds = {"q": noise(40, 8), "kt": noise(8, 40), "v": noise(40, 8)}
    feeds["keep"] = np.tri(40, k=-1, dtype=bool)
    model = model_of(body, feeds, {"zero": np.float32(0), "hidden": np.float32(hidden)})
    session = session_of(model, family)
    assert_hides_special_numbers(session, feeds)
    assert_close(session.run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize("huge", [2.0**23 * 1.5, 1e9, LOWEST])
def test_a_sum_with_a_huge_number_rounds_as_it_is_written(huge):
    """Mesa's compilers reassociate this, as Metal's does."""
    feeds = {"x": noise(64) * 100}
    model = model_of("s = Add(x, huge) y = Sub(s, huge)", feeds, {"huge": np.float32(huge)})
    np.testing.assert_array_equal(session_of(model).run(None, feeds), reference(model, feeds))
