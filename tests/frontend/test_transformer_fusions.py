"""Operators that onnxruntime's optimizers fuse transformers into.

Most have no kernel on its CPU provider, so their values come from NumPy.
"""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.fusion_qordered_matmul import FusionQOrderedMatMul
from onnxruntime.transformers.onnx_model import OnnxModel
from scipy.special import erf, expit, softmax

from tests.graphs import assert_close, model_of, noise, reference, session_of
from tests.microsoft_nodes import Weight, check_node, int32, node, noises, ours


def scale(value):
    return Weight(np.float32(value))


def int8(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-100, 100, shape).astype(np.int8)


def rounded(x, step):
    return np.clip(np.rint(x / step), -128, 127).astype(np.int8)


@pytest.mark.parametrize("gates", [(2, 3, 4), (2, 3, 4, 1), (2, 3, 4, 5)])
@pytest.mark.parametrize("branches", [0, 4])
def test_hyper_connections(gates, branches):
    streams = noise(2, 3, 20) if branches else noise(2, 3, 4, 5)
    gates = noise(*gates, seed=1)
    check_node(
        node("HyperConnectionPreMix", streams, gates, num_branches=branches, reduction_scale=0.5)
    )
    for mix in ([], [noise(2, 3, 4, 4)]):
        inputs = [streams, noise(2, 3, 5), gates, *mix]
        check_node(node("HyperConnectionPostMix", *inputs, num_branches=branches))


@pytest.mark.parametrize("groups", [{}, {"n_group": 4, "topk_group": 2}])
def test_a_router_of_groups_of_experts(groups):
    check_node(node("MoEGroupRouter", noise(2, 5, 16), noise(16) / 3, top_k=3, **groups))


@pytest.mark.parametrize("size", [1, 2, 3, 30])
def test_repeated_ngrams_are_banned(size):
    ids = noise(3, 25, dtype=np.int64) % 3
    check_node(node("NGramRepeatBlock", ids, noise(3, 7), ngram_size=size))


def test_swiglu_of_two_halves_with_a_limit():
    x = noise(3, 10) * 2
    gate, up = np.minimum(x[:, :5], 1), np.clip(x[:, 5:], -1, 1)
    one = node("SwiGLU", x, limit=1.0, activation_alpha=2.0, activation_beta=1.0)
    check_node(one, [gate * expit(2 * gate) * (up + 1)])


def test_bias_dropout_outside_training():
    x, bias, skip = noise(2, 5), noise(5), noise(2, 5, seed=1)
    check_node(node("BiasDropout", x, bias, skip), [x + bias + skip])


@pytest.mark.parametrize("is_inner", [0, 1])
def test_bias_softmax(is_inner):
    x, bias = noise(2, 3, 5), noise(2, 1, 5) if is_inner else noise(1, 3, 5)
    one = node("BiasSoftmax", x, bias, axis=2, is_inner_broadcast=is_inner)
    check_node(one, [softmax(x + bias, 2)])


def test_padding_is_removed_and_restored():
    x, lengths = noise(3, 4, 2), int32(1, 4, 2)
    is_token = np.arange(4) < lengths[:, None]
    offsets = np.argsort(~is_token.ravel(), kind="stable").astype(np.int32).reshape(3, 4)
    expected = [x[is_token], offsets, int32(0, 1, 5, 7), int32(4)]
    check_node(node("RemovePadding", x, lengths, outputs=4), expected)
    check_node(node("RestorePadding", x[is_token], offsets), [x * is_token[..., None]])


@pytest.mark.parametrize(
    ("is_bidirectional", "buckets"),
    [  # T5's, for the distances from 11 back to 2 ahead, with 8 buckets up to a distance of 10
        (0, [7, 7, 7, 7, 6, 5, 4, 4, 3, 2, 1, 0, 0, 0]),
        (1, [3, 3, 3, 3, 3, 3, 3, 2, 2, 2, 1, 0, 5, 6]),
    ],
)
def test_relative_position_bias(is_bidirectional, buckets):
    by_head, length = noise(2, 8), np.array([14], np.int64)
    inputs = [Weight(by_head.reshape(8, 2)), length, length]
    one = node("RelativePositionBias", *inputs, max_distance=10, is_bidirectional=is_bidirectional)
    assert_close([ours(one)[0][0, :, 11]], [by_head[:, buckets]])


def test_gated_relative_position_bias():
    query, query_bias, positions = noise(2, 3, 8), noise(8), noise(1, 2, 3, 3)
    weights, bias, factor = noise(4, 6), noise(6), noise(1, 2, 1, 1)
    heads = (query + query_bias).reshape(2, 3, 2, 4).swapaxes(1, 2)
    a, b = np.split(expit((heads @ weights + bias).reshape(2, 2, 3, 2, 3).sum(4)), 2, 3)
    inputs = [query, query_bias, positions, weights, bias, factor]
    one = node("GatedRelativePositionBias", *inputs, num_heads=2)
    check_node(one, [(a * (b * factor - 1) + 2) * positions])


def test_an_int8_product_as_the_optimizer_fuses_it():
    body = """a = DequantizeLinear(x, small, zero) b = DequantizeLinear(w, small, zero)
              p = MatMul(a, b) s = Add(p, bias) y = QuantizeLinear(s, large, zero)"""
    feeds = {"x": int8(2, 3, 8)}
    constants = {"w": int8(8, 5), "bias": noise(5), "zero": np.int8(0)}
    model = model_of(body, feeds, constants | {"small": np.float32(0.02), "large": np.float32(0.1)})
    expected = reference(model, feeds)
    for number, each in enumerate(model.graph.node):
        each.name = str(number)
    fused = OnnxModel(onnx.ModelProto.FromString(model.SerializeToString()))
    FusionQOrderedMatMul(fused).apply()
    assert "QOrderedMatMul" in [each.op_type for each in fused.nodes()]
    assert_close(session_of(fused.model).run(None, feeds), expected)


def test_int8_gelu_and_layer_norm():
    x = int8(3, 8)
    real = x * 0.03
    gelu = real * (1 + erf(real / np.sqrt(2))) / 2
    check_node(node("QOrderedGelu", x, scale(0.03), scale(0.021)), [rounded(gelu, 0.021)])
    gain, shift = noises(2, 8)
    unit = (real - real.mean(1, keepdims=True)) / np.sqrt(real.var(1, keepdims=True) + 1e-5)
    one = node("QOrderedLayerNormalization", x, scale(0.03), gain, shift, scale(0.05))
    check_node(one, [rounded(unit * gain + shift, 0.05)])


def test_int8_attention():
    x, lengths = int8(2, 5, 8), int32(5, 3)
    weights, biases = [int8(8, 8, seed=seed) for seed in range(3)], noises(3, 8)
    q, k, v = (
        rounded(x * 0.01 @ (w * 0.011) + b, 0.03).reshape(2, 5, 2, 4).swapaxes(1, 2) * 0.03
        for w, b in zip(weights, biases, strict=True)
    )
    scores = rounded(q @ k.swapaxes(2, 3), 0.13) * 0.13 / 2
    scores = np.where(np.arange(5) < lengths[:, None, None, None], scores, -np.inf)
    y = rounded(softmax(scores, 3), 0.008) * 0.008 @ v
    by_columns = [Weight(w.T.reshape(8, 8)) for w in weights]
    inputs = [x, scale(0.01), *[scale(0.03)] * 3, *by_columns, *[scale(0.011)] * 3, *biases]
    inputs += [scale(0.13), scale(0.008), scale(0.031), lengths]
    orders = {"order_input": 1, "order_output": 1, "order_weight": 0}
    one = node("QOrderedAttention", *inputs, num_heads=2, **orders)
    check_node(one, [rounded(y, 0.031).swapaxes(1, 2).reshape(2, 5, 8)])
