"""Operators and options that onnxruntime-genai's builder writes for newer decoders."""

import numpy as np

from tests.graphs import noise
from tests.hard_cases import hard_case
from tests.microsoft_nodes import Weight, codes, int32, node, noises, tables, theirs


def case(name, one):
    return hard_case(name, one.body, [one.feeds], one.constants, outputs=one.outputs)


def cases():
    x, scores = noise(3, 32), noise(3, 4)
    layers = Weight(noise(4, 16, 32) / 4), None, Weight(noise(4, 32, 16) / 4)
    yield case("experts", node("MoE", x, scores, *layers, k=2, activation_type="silu"))

    first = Weight(codes(4, 32, 16)), Weight(abs(noise(4, 32)) / 32), None
    last = Weight(codes(4, 32, 8)), Weight(abs(noise(4, 32)) / 16)
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1}
    yield case("quantized experts", node("QMoE", x, scores, *first, *last, k=2, **gated))

    inputs = *noises(2, 1, 3, 4), noise(1, 3, 8), noise(1, 2, 4, 4)
    inputs += -abs(noise(1, 3, 2)), abs(noise(1, 3, 2))
    one = node("LinearAttention", *inputs, outputs=2, q_num_heads=1, kv_num_heads=2)
    yield case("linear attention with more heads of values than of keys", one)

    inputs = noise(1, 5, 2), Weight(noise(5, 1, 4)), None, noise(1, 5, 3)
    one = node("CausalConvWithState", *inputs, outputs=2, activation="silu")
    yield case("a causal convolution of fewer tokens than its state has", one)

    inputs = noise(1, 3, 16), noise(3, 1, 3, dtype=np.int64) % 9, *tables(9, 4)
    one = node("MRotaryEmbedding", *inputs, num_heads=2, mrope_section=[2, 1, 1], mrope_layout=1)
    yield case("rotary positions in time, height and width", one)

    inputs = noise(1, 3, 16), *noises(2, 1, 3, 8), *noises(2, 1, 1, 2, 8), int32(4), int32(5)
    inputs += None, None, None, None, noise(2)
    one = node("GroupQueryAttention", *inputs, outputs=3, num_heads=2, kv_num_heads=1)
    yield case("head sinks", one)

    groups = Weight(np.arange(32, dtype=np.int32) % 2)
    weights = Weight(codes(5, 2, 8)), Weight(noise(5, 2)), None, groups
    yield case("group indices", node("MatMulNBits", x, *weights, K=32, N=5, block_size=16, bits=4))

    one = node("MultiHeadAttention", *noises(3, 1, 3, 8), outputs=4, num_heads=2)
    yield hard_case(
        "the scores of multi-head attention",
        one.body,
        [one.feeds],
        outputs=one.outputs,
        expected=[theirs(one)],
    )

    # SparseAttention and ragged batches search like this, with queries that lie in a buffer.
    yield hard_case(
        "a binary search for each of a row of fed values",
        """y = ai.onnx.ml.LabelEncoder
            <keys_floats = [1.0, 2.0, 3.0, 5.0], values_int64s = [10, 20, 30, 50]> (x)""",
        [{"x": np.float32([5, 1, 2, 3, 4, 3, 2, 1])}],
    )
