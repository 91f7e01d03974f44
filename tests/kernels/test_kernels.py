"""Every variant of every kernel, on ragged sizes and at the limits of a dispatch."""

import numpy as np
import pytest
from pyweb.host.doctor.case import difference

import pyweb
from pyweb.kernels.catalog import VARIANTS
from tests.graphs import (
    FAMILIES,
    assert_close,
    check,
    explain,
    ints,
    kernels_of,
    model_of,
    noise,
    result_of,
    session_of,
)
from tests.kernel_cases import KERNEL_CASES, MATRIX_CASES, outside_oracle

ATTENTION = "p = MatMul(q, kt) b = Add(p, bias) w = Softmax(b) y = MatMul(w, v)"


@pytest.mark.parametrize(
    "case",
    [*KERNEL_CASES, *(pytest.param(case, marks=pytest.mark.dawn) for case in MATRIX_CASES)],
    ids=lambda case: case.name,
)
def test_variant(case):
    session = session_of(case.model, case.variants)
    kernels = explain(session, case.feeds).kernels
    assert any(x.name == case.kernel and case.reason in x.reason for x in kernels)
    expected = outside_oracle(case)
    assert_close(case.expected, expected)
    assert_close(session.run(None, case.feeds), expected, 2e-3 if case.rounds_to_float16 else None)
    found = {x.about: difference(session.run(None, x.feeds)[0], x) for x in case.samples()}
    assert {about: fault for about, fault in found.items() if fault} == {}


@pytest.mark.parametrize("family", FAMILIES)
def test_variants_without_optional_features_and_in_the_other_family(family):
    kinds = ("float16", "workgroup", "gemv", "split", "int8")
    for case in (case for case in KERNEL_CASES if any(kind in case.name for kind in kinds)):
        session = session_of(case.model, f"{case.variants}, {family}, portable")
        assert_close(session.run(None, case.feeds), case.expected)
        assert not any(x.features for x in explain(session, case.feeds).kernels)


def test_the_cases_reach_every_variant():
    variants = {f"{kernel}/{name}" for kernel, names in VARIANTS.items() for name in names}
    assert variants <= {case.kernel for case in KERNEL_CASES + MATRIX_CASES}


@pytest.mark.parametrize(
    ("family", "rows", "kernel"),
    [("hardware", 1, "gemv"), ("hardware", 64, "tiled"), ("software", 64, "registers")],
)
def test_rules_choose_by_shape_and_adapter(family, rows, kernel):
    feeds = {"a": noise(rows, 64)}
    session = session_of(model_of("y = MatMul(a, b)", feeds, {"b": noise(64, 64)}), family)
    assert kernels_of(session, feeds) == [f"matmul/{kernel}"]


def test_an_unknown_variant_is_refused():
    with pytest.raises(pyweb.InputError, match=r"matmul=tiled\|gemv\|registers"):
        session_of(model_of("y = Relu(x)", {"x": noise(1)}), "matmul=fast")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [(70000, 4), (2, 200000)])
def test_softmax_beyond_the_grid_and_loop_limits(family, shape):
    check("y = Softmax(x)", {"x": noise(*shape)}, variants=family)


def test_more_workgroups_than_one_grid_axis_holds():
    check("y = Softmax(x)", {"x": noise(70000, 4)}, variants="softmax=workgroup")


@pytest.mark.parametrize("length", [200_000, 5_000_001])
def test_long_sums_count_every_element(length):
    assert result_of("y = ReduceSum(x)", {"x": np.ones(length, np.float32)}) == length


def test_a_row_too_long_for_one_workgroup():
    x = noise(2**22 + 3)
    terms = np.exp(x.astype(np.float64))
    assert_close([result_of("y = Softmax(x)", {"x": x})], [(terms / terms.sum()).astype(x.dtype)])


@pytest.mark.parametrize("depth", [2**17, 300_001])
def test_deep_products_count_every_term(depth):
    ones = np.ones((1, depth), np.float32)
    assert result_of("y = MatMul(a, b)", {"a": ones, "b": ones.T}) == depth


def test_integer_matmul_is_exact():
    check(
        "y = MatMul(a, b)",
        {"a": noise(3, 5, dtype=np.int64) << 33, "b": noise(5, 2, dtype=np.int64)},
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_float16_products_are_summed_in_float32(family):
    a = np.full((5, 4096), 16, np.float16)
    b = np.tile(np.float16([2250, 2250, -2250, -2250]), 1024)[:, None]
    assert not result_of("y = MatMul(a, b)", {"a": a, "b": b}, variants=family).any()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("x", [noise(4, 768) + 10000, (noise(4, 768) * 800).astype(np.float16)])
@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization(x, one)",
        """m = ReduceMean(x, last) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, last)
           e = Add(v, epsilon) r = Sqrt(e) y = Div(c, r)""",
    ],
    ids=["fused", "spelled out"],
)
def test_layer_norm_keeps_unit_variance(family, x, body):
    constants = {"one": np.ones(768, x.dtype), "last": ints(-1), "epsilon": x.dtype.type(1e-5)}
    centred = x.astype(np.float64) - x.astype(np.float64).mean(-1, keepdims=True)
    expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)
    assert_close([result_of(body, {"x": x}, constants, family)], [expected.astype(x.dtype)])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_masked_keys_and_fully_masked_queries(family, masked):
    bias = np.zeros((3, 9), np.float32)
    bias[0], bias[1, :6] = masked, masked
    feeds = {"q": noise(3, 4), "kt": noise(4, 9), "v": noise(9, 4), "bias": bias}
    check(ATTENTION, feeds, variants=family)


def test_attention_stores_no_scores():
    feeds = {"q": noise(2048, 8), "kt": noise(8, 2048), "v": noise(2048, 8), "bias": noise(2048)}
    assert check(ATTENTION, feeds).stats.gpu_bytes < 2048 * 2048 // 4


def test_the_widest_heads_that_are_fused_on_hardware():
    feeds = {"q": noise(40, 256) / 16, "kt": noise(256, 70), "v": noise(70, 256), "bias": noise(70)}
    assert "attention/tiled" in kernels_of(check(ATTENTION, feeds, variants="hardware"), feeds)


def test_attention_with_heads_too_wide_for_registers():
    feeds = {"q": noise(3, 300) / 10, "kt": noise(300, 5), "v": noise(5, 2), "bias": noise(5)}
    check(ATTENTION, feeds)
