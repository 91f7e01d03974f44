"""The layers of decoders with a state of fixed size, beside onnxruntime's CPU provider."""

import numpy as np
import pytest

import pyweb
from tests.graphs import ints, noise
from tests.microsoft_nodes import Weight, check_node, int32, node, noises, ours, tables, theirs


def linear_attention(rule="gated_delta", heads=(2, 2, 2), count=5, past=None, **attributes):
    """`heads` are those of the queries, the keys and the values."""
    q, k, v = (noise(2, count, n * w, seed=w) / 3 for n, w in zip(heads, (8, 8, 4), strict=True))
    decay = -abs(noise(2, count, heads[2] * (8 if rule == "gated" else 1)))
    gates = decay if "gated" in rule else None, abs(decay) if "delta" in rule else None
    attributes |= {"update_rule": rule, "q_num_heads": heads[0], "kv_num_heads": heads[2]}
    return node("LinearAttention", q, k[:, ::-1].copy(), v, past, *gates, outputs=2, **attributes)


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "linear", "scale": 0.5},
        {"rule": "gated", "heads": (4, 2, 2)},
        {"rule": "delta", "heads": (4, 2, 4), "count": 1, "past": noise(2, 4, 8, 4)},
        {"heads": (2, 2, 4), "past": noise(2, 4, 8, 4)},
    ],
    ids=lambda options: options.get("rule", "gated_delta"),
)
def test_linear_attention(options):
    check_node(linear_attention(**options))


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("op_type", ["LinearAttention", "CausalConvWithState"])
def test_a_window_holds_the_states_after_the_last_tokens(op_type, count):
    def make(length, past, **attributes):
        if op_type == "CausalConvWithState":
            x, weights = noise(2, 6, count)[..., :length], Weight(noise(6, 1, 4))
            return node(op_type, x, weights, None, past, outputs=2, **attributes)
        one = linear_attention(count=count, past=past, **attributes)
        return one._replace(
            feeds={k: x if x is past else x[:, :length] for k, x in one.feeds.items()}
        )

    past = noise(3, 2, 2, 8, 4) if op_type == "LinearAttention" else noise(3, 2, 6, 3)
    runs = [theirs(make(length, past[-1])) for length in range(1, count + 1)]
    states = [np.zeros_like(past[0])] * 3 + [state for _, state in runs]
    check_node(make(count, past, state_window=3), [runs[-1][0], np.stack(states[-3:])])


def test_gated_delta_net_with_packed_inputs_and_its_gates():
    inputs = noise(2, 3, 2 * 2 * 8 + 4 * 4), None, None, None, *noises(2, 2, 3, 4)
    inputs += noise(2, 4, 4, 8), *map(Weight, noises(2, 4))
    gates = {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check_node(node("GatedDeltaNet", *inputs, outputs=2, **gates))


def test_gated_delta_net_on_sequences_of_different_lengths():
    inputs = *noises(2, 7, 2, 8), noise(7, 4, 4), int32(0, 2, 7), noise(7, 4, 8), abs(noise(7, 4))
    inputs += noise(2, 4, 4, 8), Weight(noise(4)), Weight(noise(4, 8)), int32(2, 2)
    attributes = {"gate_activation": "kda", "qk_l2_norm": 1, "state_update_capacity": 2}
    check_node(node("GatedDeltaNet", *inputs, outputs=3, **attributes))


@pytest.mark.parametrize(
    ("x", "taps", "past", "attributes"),
    [
        (noise(2, 6, 5), 4, None, {"activation": "silu"}),
        (noise(2, 6, 1), 4, noise(2, 6, 3), {}),
        (noise(2, 6, 3), 1, None, {}),
        (noise(2, 3, 2, 3), 3, noise(2, 4, 2, 3), {"channels_last": 1, "dilation": 2}),
    ],
    ids=["prompt", "token", "one tap", "channels last"],
)
def test_causal_conv_with_state(x, taps, past, attributes):
    weights = Weight(noise(6, 1, taps)), Weight(noise(6))
    check_node(node("CausalConvWithState", x, *weights, past, outputs=2, **attributes))


def test_varlen_causal_conv_with_state():
    inputs = noise(8, 6), Weight(noise(6, 1, 3)), int32(0, 1, 6, 8), None, noise(3, 6, 4)
    attributes = {"dilation": 2, "activation": "swish", "state_update_capacity": 2}
    check_node(node("VarlenCausalConvWithState", *inputs, int32(2, 1, 2), outputs=3, **attributes))


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        (noise(2, 3, 32), {"num_heads": 2, "scale": 0.5}),
        (noise(2, 3, 32), {"num_heads": 2, "interleaved": 1}),
        (noise(2, 2, 3, 24), {"mrope_layout": 1, "num_heads": 2, "rotary_embedding_dim": 16}),
    ],
    ids=["sections", "pairs", "interleaved sections"],
)
def test_multimodal_rotary_embedding(x, attributes):
    inputs = x, noise(3, 2, 3, dtype=np.int64), *tables(100, 8)
    check_node(node("MRotaryEmbedding", *inputs, mrope_section=[3, 3, 2], **attributes))


X, Y = noises(2, 2, 3, 16)
IDS, HASHES = (
    noise(2, 9, dtype=np.int64) % 5,
    [Weight(ints(3**30, 5**20, -77)), ints(7, 11, 13, 17)],
)
NGRAMS = {"max_ngram_size": 3, "n_head_per_ngram": 2, "pad_id": 1}
SMALL_NODES = [
    node("LinearAttentionGate", 30 * X, *noises(2, 16), Y, outputs=2),
    node("GatedAdd", X, Y, noise(2, 3, 1)),
    node("GatedRMSNorm", X, noise(8), Y),
    node("GatedRMSNorm", X, noise(16), Y, activation="sigmoid"),
    node("BranchwiseRMSNorm", X, noise(16), num_branches=2),
    node("BranchwiseRMSNorm", X, noise(3, 16)),
    node("ScaledSiLU", X, alpha=0.5),
    node("ScaledSiLU", X, np.array(3, np.float32)),
    node("EngramGate", *noises(2, 2, 3, 2, 16), X, *noises(3, 2, 16), outputs=2),
    node("NGramHashMapping", IDS, *HASHES, outputs=2, **NGRAMS),
    node(
        "NGramHashMapping",
        *(IDS, *HASHES, IDS[:, 3:5], ints(0, 7, 18, 31), np.array(2), np.int32(IDS > 2)),
        outputs=2,
        reset_on_eos=1,
        **NGRAMS,
    ),
]


@pytest.mark.parametrize("one", SMALL_NODES, ids=lambda one: one.body.split(".")[2].split()[0])
def test_gates_norms_and_hashes(one):
    check_node(one)


def test_a_gate_that_is_projected():
    gate = 1 / (1 + np.exp(-np.float64(X) @ noise(16, 1)))
    check_node(node("GatedAdd", X, Y, X, noise(16, 1)), [np.float32(X + Y * gate)])


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (linear_attention(heads=(3, 3, 4)), "cannot be shared among 4 heads"),
        (node("CausalConvWithState", X, noise(3, 2, 4)), "no depthwise kernel"),
        (node("CausalConvWithState", X, noise(3, 1, 4), None, X), "the state .* does not suit"),
        (node("MRotaryEmbedding", X, IDS, *tables(9, 8), mrope_section=[3, 3, 2]), "positions"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_nodes_are_refused_by_their_cause(one, cause):
    with pytest.raises(pyweb.Error, match=cause):
        ours(one)
