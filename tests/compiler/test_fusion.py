"""What is folded, recognised and fused, seen by the dispatches that are left."""

import numpy as np
import pytest

from tests.graphs import check, explain, ints, kernels_of, model_of, noise, ort, session_of
from tests.kernel_cases import KERNEL_CASES

NUMBERS = {
    "half": np.float32(0.5),
    "one": np.float32(1),
    "two": np.float32(2),
    "root": np.float32(2**0.5),
    "zero": np.float32(0),
    "epsilon": np.float32(1e-5),
    "last": ints(-1),
}


def kernels(body, feeds, constants=None, **options):
    session = check(body, feeds, NUMBERS | (constants or {}), **options)
    return [kernel.kernel for kernel in explain(session, feeds).kernels]


def test_a_chain_is_one_dispatch():
    body = "a = Add(x, b) s = Sigmoid(a) m = Mul(a, s) t = Transpose(m) y = Slice(t, last, end)"
    assert kernels(body, {"x": noise(5, 7), "b": noise(7)}, {"end": ints(9)}) == ["pointwise"]


def test_views_cost_no_dispatch():
    body = "f = Flatten(x) u = Unsqueeze(f, last) t = Transpose(u) y = Transpose(t)"
    assert kernels(body, {"x": noise(5, 7, 3)}) == []


def test_constants_are_folded_and_dead_code_is_dropped():
    body = "t = Transpose(w) e = Exp(t) p = MatMul(e, w) unused = Det(x) y = Add(x, p)"
    assert kernels(body, {"x": noise(20, 20)}, {"w": noise(20, 20)}) == ["pointwise"]


@pytest.mark.parametrize(
    "gelu",
    [
        "d = Div(a, root) e = Erf(d) g = Add(e, one) m = Mul(a, g) y = Mul(m, half)",
        "d = Div(a, root) e = Erf(d) g = Add(e, one) m = Mul(half, g) y = Mul(a, m)",
    ],
    ids=["torchscript", "dynamo"],
)
def test_bias_and_gelu_join_the_matmul(gelu):
    feeds, weights = {"x": noise(2, 5, 16)}, {"w": noise(16, 12), "b": noise(12)}
    session = check(f"p = MatMul(x, w) a = Add(p, b) {gelu}", feeds, NUMBERS | weights)
    (kernel,) = explain(session, feeds).kernels
    assert kernel.kernel == "matmul"
    assert "gelu_f32" in kernel.wgsl


def test_batch_norm_and_padding_fold_into_the_conv():
    body = """p = Pad(x, pads) c = Conv(p, w) n = BatchNormalization(c, scale, shift, mean, var)
              r = Relu(n) y = Transpose <perm = [0, 2, 3, 1]> (r)"""
    constants = {
        name: noise(8, seed=i) ** 2 for i, name in enumerate(["scale", "shift", "mean", "var"])
    }
    constants |= {"w": noise(8, 3, 3, 3), "pads": ints(0, 0, 0, 1, 0, 0, 1, 1)}
    feeds = {"x": noise(1, 3, 6, 6)}
    found = explain(check(body, feeds, constants, oracle=ort), feeds)
    assert [kernel.kernel for kernel in found.kernels] == ["conv"]
    assert found.weight_bytes == constants["w"].nbytes + constants["shift"].nbytes


def test_a_network_is_transposed_only_at_its_ends():
    body = "a = Conv(x, w) r = Relu(a) b = Conv(r, w) y = Add(b, r)"
    found = kernels(body, {"x": noise(1, 8, 5, 5)}, {"w": noise(8, 8, 1, 1)}, oracle=ort)
    assert found == ["transpose", "matmul", "matmul", "transpose"]


def test_a_spelled_out_layer_norm_is_one_kernel():
    body = """m = ReduceMean(x, last) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last)
              e = Add(v, epsilon) r = Sqrt(e) n = Div(c, r) g = Mul(n, w) y = Add(g, w)"""
    assert kernels(body, {"x": noise(3, 10)}, {"w": noise(10)}) == ["normalize"]


def test_a_look_alike_over_other_axes_is_not_taken_for_a_norm():
    body = """m = ReduceMean(x, first) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last)
              e = Add(v, epsilon) r = Sqrt(e) y = Div(c, r)"""
    assert "reduce" in kernels(body, {"x": noise(10, 10)}, {"first": ints(0)})


@pytest.mark.parametrize(
    "weights",
    [
        "p = MatMul(q, kt) s = Div(p, root) b = Add(s, mask) w = Softmax(b)",
        "p = MatMul(q, kt) s = Mul(p, half) w = Softmax(s)",
        "p = MatMul(q, kt) b = Add(p, mask) s = Softmax(b) n = IsNaN(s) w = Where(n, zero, s)",
    ],
    ids=["eager", "unmasked", "sdpa"],
)
def test_attention_is_one_kernel_with_its_heads_left_in_place(weights):
    body = f"""h = Reshape(x, split) q = Transpose <perm = [0, 2, 1, 3]> (h)
               kt = Transpose <perm = [0, 2, 3, 1]> (h) {weights} o = MatMul(w, q)
               t = Transpose <perm = [0, 2, 1, 3]> (o) y = Reshape(t, joined)"""
    feeds = {"x": noise(2, 9, 24), "mask": noise(2, 1, 1, 9)}
    assert kernels(body, feeds, {"split": ints(0, 0, 3, 8), "joined": ints(0, 0, 24)}) == [
        "attention"
    ]


def test_a_result_that_is_also_an_output_keeps_its_value():
    body = "p = MatMul(x, x) y = Relu(p)"
    assert kernels(body, {"x": noise(6, 6)}, outputs=["p", "y"]) == ["matmul", "pointwise"]


def test_buffers_are_reused():
    body = " ".join(f"t{i + 1} = Softmax(t{i})" for i in range(20))
    feeds = {"t0": noise(1024, 512)}
    assert check(body, feeds, outputs=["t20"]).stats.gpu_bytes < 2.1 * feeds["t0"].nbytes


def test_a_tied_embedding_is_stored_once():
    table, feeds = noise(640, 32), {"i": ints(0, 639, 77)}
    session = check("e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)", feeds, {"w": table})
    assert explain(session, feeds).weight_bytes == table.nbytes


@pytest.mark.parametrize("name", ["with a norm", "gated"])
def test_a_decoders_projection_is_one_kernel(name):
    case = next(case for case in KERNEL_CASES if case.name.endswith(name))
    assert kernels_of(session_of(case.model), case.feeds) == ["matmul/gemv"]


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_pytorchs_atan2_is_zero_at_the_origin(device):
    body = """s = Div(im, re) a = Atan(s) up = Greater(im, zero) more = Add(a, pi) less = Sub(a, pi)
              turned = Where(up, more, less) left = Less(re, zero) y = Where(left, turned, a)"""
    feeds = {"im": noise(3, 1), "re": noise(3)}
    model = model_of(body, feeds, NUMBERS | {"pi": np.float32(np.pi)})
    session = session_of(model, device=device)
    for im, re in [([0, 2, -1], [0, 3, np.nan]), ([np.nan, 2, -1], [0, 3, -2])]:
        im, re = np.float32(im)[:, None], np.float32(re)
        (got,) = session.run(None, {"im": im, "re": re})
        np.testing.assert_allclose(got, np.arctan2(im, re), rtol=1e-6)


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("rows", [1, 9])
def test_any_number_of_products_of_one_input_merge(count, rows):
    products = " ".join(f"p{i} = MatMul(x, w{i}) s{i} = Add(p{i}, b{i})" for i in range(count))
    constants = {f"w{i}": noise(16, 4 * (i + 1), seed=i) for i in range(count)}
    constants |= {f"b{i}": noise(4 * (i + 1), seed=i) for i in range(count)}
    body = f"{products} y = Concat <axis = 1> ({', '.join(f's{i}' for i in range(count))})"
    assert kernels(body, {"x": noise(rows, 16)}, constants).count("matmul") == 1


def test_products_that_cannot_merge_do_not_keep_the_others_apart():
    body = "a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) y = Concat <axis = 1> (a, b, c)"
    weights = {"u": noise(16, 8), "v": noise(16, 5), "w": noise(16, 12)}
    assert kernels(body, {"x": noise(9, 16)}, weights).count("matmul") == 2
