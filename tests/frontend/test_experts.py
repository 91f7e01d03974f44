"""Mixtures of experts, beside onnxruntime's CPU provider, and NumPy where that lacks an option."""

import ml_dtypes
import numpy as np
import pytest

import pyweb
from tests.graphs import FAMILIES, assert_close, noise, ort, session_of
from tests.microsoft_nodes import Weight, check_node, codes, node, ours

TOKENS, EXPERTS, WIDTH, INNER = 5, 6, 64, 32
X, SCORES = noise(1, TOKENS, WIDTH), noise(TOKENS, EXPERTS)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def shapes(attributes):
    is_gated = attributes.get("swiglu_fusion")
    return (EXPERTS, INNER * (2 if is_gated else 1), WIDTH), (EXPERTS, WIDTH, INNER)


def moe(scores=SCORES, **attributes):
    layers = [Weight(x) for s in shapes(attributes) for x in (noise(*s) / 8, noise(*s[:2]))]
    return node("MoE", X, scores, *layers, **attributes)


def qmoe(bits=4, block=0, zeros=False, mixing=None, **attributes):
    layers, points = [], []
    for experts, columns, depth in shapes(SWIGLU):
        blocks = (experts, columns, depth // block) if block else (experts, columns)
        scales = (1 + abs(noise(*blocks))) / 2 ** (bits + 2)
        layers += [codes(experts, columns, depth * bits // 8), scales, noise(experts, columns)]
        points.append(Weight(codes(*blocks[:-1], -(-blocks[-1] * bits // 8))) if zeros else None)
    attributes |= {"block_size": block} if block else {}
    inputs = X, SCORES, *map(Weight, layers), None, None, None, *points, None, mixing
    return node("QMoE", *inputs, k=2, expert_weight_bits=bits, **SWIGLU | attributes)


def mixed(first, last, hidden=lambda y: np.maximum(y, 0), k=2):
    """Returns the mixture in float64, with the chosen experts' weights summing to 1."""
    x, chosen = np.float64(X[0]), np.argsort(-SCORES)[:, :k]
    shares = np.exp(np.take_along_axis(np.float64(SCORES), chosen, 1))
    y = np.einsum(
        "tkni,tki->tkn", last[chosen], hidden(np.einsum("tkid,td->tki", first[chosen], x))
    )
    return [np.float32(np.einsum("tkn,tk->tn", y, shares / shares.sum(1, keepdims=True))[None])]


def silu(x):
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize(
    "attributes",
    [
        {"k": 1, "activation_type": "relu"},
        {"k": 3, "activation_type": "gelu", "normalize_routing_weights": 1},
        {"k": EXPERTS, "activation_type": "silu"},
        {"k": 2, **GPT_OSS},
    ],
    ids=str,
)
def test_moe(attributes):
    check_node(moe(**attributes))


def test_experts_that_tie_are_chosen_as_onnxruntime_does():
    check_node(moe(scores=np.round(SCORES), k=2, **GPT_OSS))


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 4},
        {"bits": 4, "normalize_routing_weights": 1, "zeros": True, **GPT_OSS},
        {"bits": 8},
        {"bits": 4, "block": 16, "zeros": True},
        {"bits": 2, "block": 32},
        {"block": 32, "mixing": abs(noise(TOKENS, EXPERTS, seed=1))},
        {"block": 32, "mixing": abs(noise(TOKENS, EXPERTS)), "normalize_routing_weights": 1},
    ],
    ids=lambda options: str(list(options)),
)
def test_qmoe(options):
    check_node(qmoe(**options))


@pytest.mark.parametrize("family", FAMILIES)
def test_routing_reads_nothing_back_and_plans_settle(family):
    model = qmoe(block=32).model(axes={"x0": [1, "n", WIDTH], "x1": ["n", EXPERTS]})
    session, plans = session_of(model, family), []
    for count in (1, 3, 9, 1, 20, 7):
        feeds = {"x0": noise(1, count, WIDTH), "x1": noise(count, EXPERTS)}
        assert_close(session.run(None, feeds), ort(model, feeds))
        plans.append(session.stats.plans_built)
    assert session.stats.readbacks == len(plans)  # the outputs
    assert plans[-1] == plans[2]


def test_a_third_layer_and_a_gate_in_halves():
    gate, up, last = (noise(*shapes({})[i], seed=n) / 8 for n, i in enumerate((0, 0, 1)))
    both = np.concatenate([gate, up], 1)
    expected = mixed(both, last, lambda y: silu(y[..., :INNER]) * y[..., INNER:])
    common = {"k": 2, "normalize_routing_weights": 1}
    layers = Weight(gate), None, Weight(last), None, Weight(up)
    check_node(node("MoE", X, SCORES, *layers, activation_type="silu", **common), expected)
    layers, halves = (Weight(both), None, Weight(last)), SWIGLU | {"swiglu_fusion": 2}
    check_node(node("MoE", X, SCORES, *layers, **halves, **common), expected)


def test_experts_of_three_bits():
    layers, matrices = [], []
    for experts, columns, depth in shapes(SWIGLU):
        data, scales = codes(experts, columns, depth * 3 // 8), noise(experts, columns, depth // 32)
        bits = np.unpackbits(data, -1, bitorder="little").reshape(experts, columns, depth, 3)
        matrices.append((bits @ [1, 2, 4] - 4) * np.repeat(np.float64(scales), 32, 2))
        layers += [Weight(data), Weight(scales), None]
    one = node("QMoE", X, SCORES, *layers, k=2, expert_weight_bits=3, block_size=32, **SWIGLU)
    check_node(one, mixed(*matrices, lambda y: silu(y[..., ::2]) * y[..., 1::2]))


@pytest.mark.parametrize("kind", ["fp4", "nvfp4", "fp8"])
def test_experts_of_narrow_floats(kind):
    layers, matrices, factors = [], [], []
    for experts, columns, depth in shapes({}):
        if kind == "fp8":
            data = noise(experts, columns, depth).astype(ml_dtypes.float8_e4m3fn)
            scales = noise(experts, columns // 16, depth // 16)
            matrix = np.float64(data) * scales.repeat(16, 1).repeat(16, 2)
            factors.append(None)
        else:
            block = 32 if kind == "fp4" else 16
            dtype = ml_dtypes.float8_e8m0fnu if kind == "fp4" else ml_dtypes.float8_e4m3fn
            data = codes(experts, depth, columns // 2)
            scales = (0.1 + abs(noise(experts, columns, depth // block))).astype(dtype)
            halves = np.stack([data & 15, data >> 4], -1).reshape(experts, depth, columns)
            matrix = np.float64(halves.view(ml_dtypes.float4_e2m1fn)).swapaxes(1, 2)
            matrix *= np.float64(scales).repeat(block, 2) * noise(experts)[:, None, None]
            factors.append(Weight(noise(experts)))
        layers += [Weight(data), Weight(scales), None]
        matrices.append(matrix)
    attributes = {"quant_type": kind, "k": 2} | ({"block_size": 16} if kind == "fp8" else {})
    one = node("QMoE", X, SCORES, *layers, *[None] * 7, *factors, **attributes)
    check_node(one, mixed(*matrices))


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (moe(k=EXPERTS + 1), "do not choose 7 of 6 experts"),
        (moe(scores=SCORES[1:]), "do not choose 1 of 6 experts"),
        (moe(activation_type="tanh"), "activation_type='tanh'"),
        (qmoe(weights_prepacked=1), "weights_prepacked=1"),
        (qmoe(fc1_expert_weight_bits=8), "do not suit the experts"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_nodes_are_refused_by_their_cause(one, cause):
    with pytest.raises(pyweb.Error, match=cause):
        ours(one)
