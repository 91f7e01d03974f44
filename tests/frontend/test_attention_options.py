"""The rarer options of onnxruntime's attention and block operators, beside its CPU provider."""

import ml_dtypes
import numpy as np
import pytest

import pyweb
from tests.graphs import FAMILIES, assert_close, ints, noise
from tests.microsoft_nodes import (
    Weight,
    check_node,
    codes,
    int32,
    node,
    noises,
    ours,
    tables,
    theirs,
)

HEADS = {"num_heads": 4, "kv_num_heads": 2}
GROUPED_INPUTS = ("cos", "sin", "positions", "bias", "sinks", "k_scale", "v_scale", "q_gain")
GROUPED_INPUTS += ("k_gain", "query_lengths")


def grouped(new, past, *, pasts=None, batch=1, outputs=3, **options):
    """Returns a GroupQueryAttention node. `options` are its attributes and optional inputs."""
    pasts = pasts or noises(2, batch, 2, past, 16)
    last = options.pop("last", int32(*[past + new - 1] * batch))
    inputs = noise(batch, new, 64), *noises(2, batch, new, 32), *pasts, last, int32(past + new)
    inputs += tuple(options.pop(name, None) for name in GROUPED_INPUTS)
    return node("GroupQueryAttention", *inputs, outputs=outputs, **HEADS, **options)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("new", "past"), [(5, 0), (1, 20)])
def test_head_sinks(family, new, past):
    check_node(grouped(new, past, sinks=3 * noise(4), local_window_size=4), variants=family)


@pytest.mark.parametrize(
    "options",
    [
        {"smooth_softmax": 1, "softcap": 2.0},
        {"qk_output": 1, "outputs": 4, "bias": noise(1, 4, 3, 7), "softcap": 2.0},
        {"qk_output": 2, "outputs": 4, "sinks": noise(4)},
        {"causal": 0},
    ],
    ids=lambda options: str(list(options)),
)
def test_group_query_attention(options):
    check_node(grouped(3, 4, **options))


@pytest.mark.parametrize(("bits", "kind"), [(8, "PER_TENSOR"), (4, "PER_CHANNEL")])
def test_a_quantized_cache(bits, kind):
    shape = (1,) if kind == "PER_TENSOR" else (2, 1, 16)
    k_scale, v_scale = ((2 + abs(x)) / 2**bits for x in noises(2, *shape))
    dtype = np.int8 if bits == 8 else np.uint8
    pasts = [codes(1, 2, 6, 2 * bits, seed=seed).view(dtype) for seed in range(2)]
    formats = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check_node(grouped(2, 6, pasts=pasts, k_scale=k_scale, v_scale=v_scale, **formats))


@pytest.mark.parametrize(("new", "past", "kept"), [(1, 12, 4), (9, 2, 5)])
def test_a_cache_of_the_size_of_its_window(new, past, kept):
    cos, sin = tables(16, 8)
    options = {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}
    one = grouped(new, past, pasts=noises(2, 1, 2, 6, 16), cos=cos, sin=sin, **options)
    assert_close(*([y, k[:, :, :kept], v[:, :, :kept]] for y, k, v in (ours(one), theirs(one))))


def test_chunks_that_are_padded():
    counts, totals = int32(3, 1), int32(7, 3)
    one = grouped(3, 4, batch=2, last=totals - 1, query_lengths=counts)
    assert_close(
        *(
            [x for b in range(2) for x in (y[b, : counts[b]], k[b, :, : totals[b]])]
            for y, k, _ in (ours(one), theirs(one))
        )
    )


def test_norms_of_queries_and_keys():
    gains = noises(2, 16)
    plain = grouped(3, 4)
    for name, gain in zip(("x0", "x1"), gains, strict=True):
        x = np.float64(plain.feeds[name]).reshape(1, 3, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
        plain.feeds[name] = np.float32(x).reshape(1, 3, -1)
    check_node(grouped(3, 4, q_gain=gains[0], k_gain=gains[1]), theirs(plain))


@pytest.mark.parametrize("causal", [0, 1])
def test_the_scores_of_multi_head_attention(causal):
    inputs = *noises(3, 2, 3, 16), noise(48), int32(7, 5), noise(1, 2, 3, 7), *noises(2, 2, 2, 4, 8)
    one = node("MultiHeadAttention", *inputs, outputs=4, num_heads=2, unidirectional=causal)
    got, expected = ours(one), theirs(one)
    is_seen = expected[3] > -100  # the others would dwarf every error
    assert_close([*got, got[3][is_seen]], [*expected, expected[3][is_seen]])


@pytest.mark.parametrize("op_type", ["MultiHeadAttention", "DecoderMaskedMultiHeadAttention"])
def test_a_shared_past_with_beams(op_type):
    pasts, beams = noises(2, 4, 2, 6, 8), noise(2, 2, 6, dtype=np.int32) % 2
    inputs, attributes = [*noises(3, 4, 1, 16), None, None, None, *pasts, int32(3), beams], {}
    if op_type != "MultiHeadAttention":
        inputs = [*inputs[:3], *inputs[4:9], int32(2), beams]
        attributes = {"past_present_share_buffer": 1}
    check_node(node(op_type, *inputs, outputs=3, num_heads=2, **attributes))


def test_attention_with_a_shared_past():
    inputs, past = (noise(2, 1, 16), noise(16, 48) / 4, noise(48), None), noise(2, 2, 2, 6, 8)
    y, used = theirs(node("Attention", *inputs, past[..., :3, :], outputs=2, num_heads=2))
    shared = {"num_heads": 2, "past_present_share_buffer": 1}
    one = node("Attention", *inputs, past, None, int32(3), outputs=2, **shared)
    check_node(one, [y, np.concatenate([used, past[..., 4:, :]], 3)])


def test_attention_with_rotary_positions():
    x, weights = noise(1, 3, 16), noise(16, 48) / 4
    angles = np.arange(3)[:, None] * 10000.0 ** -np.arange(0, 1, 1 / 4)
    rotary = ints(0), np.float32(np.cos(angles)), np.float32(np.sin(angles))
    q, k, v = np.split(x @ weights, 3, 2)
    q, k = (theirs(node("RotaryEmbedding", y, *rotary))[0] for y in (q, k))
    expected = theirs(node("MultiHeadAttention", q, k, v, num_heads=2))
    check_node(node("Attention", x, weights, num_heads=2, do_rotary=1), expected)


def test_sparse_attention():
    layout = int32(0, 1, 3, 5)[None], int32(0, 0, 1, 0, 2, -1)[None]
    inputs = noise(1, 11, 64), *noises(2, 1, 11, 32), *[np.zeros((1, 2, 12, 16), np.float32)] * 2
    one = node(
        "SparseAttention",
        *inputs,
        *layout,
        int32(11),
        int32(11),
        outputs=3,
        **HEADS,
        sparse_block_size=4,
    )
    is_listed = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]], bool).repeat(4, 0).repeat(4, 1)
    bias = np.where(is_listed, 0, -np.inf).astype(np.float32)[None, None, :11, :11]
    assert_close(ours(one)[:1], theirs(grouped(11, 0, bias=bias))[:1])


def test_paged_attention_is_group_query_attention_on_each_sequence():
    counts, pasts, pages = (3, 1), int32(2, 5), int32(4, 1, 0, 3).reshape(2, 2)
    caches, (cos, sin) = noises(2, 5, 4, 2, 16), tables(8, 8)
    tokens, outputs, written = [], [], [x.copy() for x in caches]
    for count, past, own in zip(counts, pasts, pages, strict=True):
        held = [x[own].reshape(1, 8, 2, 16)[:, :past].swapaxes(1, 2) for x in caches]
        one = grouped(count, past, pasts=held, cos=cos, sin=sin, sinks=noise(4), do_rotary=1)
        y, *presents = theirs(one)
        tokens.append([one.feeds[f"x{i}"][0] for i in range(3)])
        outputs.append(y[0])
        positions = np.arange(past + count)
        for cache, present in zip(written, presents, strict=True):
            cache[own[positions // 4], positions % 4] = present[0].swapaxes(0, 1)
    inputs = *map(np.concatenate, zip(*tokens, strict=True)), *caches, int32(0, 3, 4), pasts, pages
    one = node("PagedAttention", *inputs, cos, sin, None, noise(4), outputs=3, **HEADS, do_rotary=1)
    check_node(one, [np.concatenate(outputs), *written])


def test_rotary_embedding_with_a_scale_and_packed_batching():
    inputs = noise(1, 9, 16), ints(0, 1, 2, 3, 0, 1, 0, 1, 2)[None], *tables(4, 4)
    check_node(node("RotaryEmbedding", *inputs, is_packed_batching=1, scale=2.0))


def test_matmul_n_bits_with_group_indices():
    groups = np.random.default_rng(0).permutation(np.arange(48, dtype=np.int32) // 16)

    def product(zeros):
        weights = Weight(codes(9, 3, 8)), Weight(noise(9, 3)), zeros, Weight(groups)
        return node("MatMulNBits", noise(2, 48), *weights, K=48, N=9, block_size=16, bits=4)

    check_node(product(None))
    # With group indices, onnxruntime ignores zero points that are packed, but reads floats.
    packed = codes(9, 2)
    floats = np.float32(np.stack([packed & 15, packed >> 4], -1).reshape(9, 4)[:, :3])
    check_node(product(Weight(packed)), theirs(product(Weight(floats))))


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(1, 2), (2, 0), (-1, -1), (1, 1)])
def test_gather_block_quantized_along_any_axis(gather_axis, quantize_axis):
    shape = [18, 20, 22]
    data = (codes(*shape) % 16).astype(ml_dtypes.uint4)
    shape[quantize_axis] = 2
    zeros = (codes(*shape) % 16).astype(ml_dtypes.uint4)
    inputs = Weight(data), ints(3, -1, 17, 0).reshape(2, 2), Weight(noise(*shape)), Weight(zeros)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_node(node("GatherBlockQuantized", *inputs, block_size=16, **axes))


@pytest.mark.parametrize("gather_axis", [1, 2])
def test_gather_block_quantized_bytes_along_any_axis(gather_axis):
    data, scales, indices = codes(2, 5, 16), noise(2, 5, 2), ints(4, -1, 1)
    table = np.stack([data & 15, data >> 4], -1).reshape(2, 5, 32) - np.float32(8)
    attributes = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": 2}
    one = node("GatherBlockQuantized", Weight(data), indices, Weight(scales), **attributes)
    check_node(one, [np.take(table * scales.repeat(16, 2), indices, gather_axis)])


def test_fused_projections_are_their_parts():
    (x, skip), gain, sizes = noises(2, 1, 3, 64), noise(64), {"K": 64, "block_size": 32}
    weights = [[Weight(codes(8, 2, 16, seed=n)), Weight(noise(8, 2, seed=n))] for n in range(3)]
    (unit,) = theirs(node("SkipSimplifiedLayerNormalization", x, skip, gain, epsilon=1e-5))
    a, b, c = (theirs(node("MatMulNBits", unit, *w, N=8, bits=4, **sizes))[0] for w in weights)
    inputs = x, skip, gain, *(part for w in weights for part in (*w, None))
    one = node("MatMulNBitsQkv", *inputs, outputs=4, Nq=8, Nkv=8, epsilon=1e-5, **sizes)
    check_node(one, [a, b, c, x + skip])
    one = node("MatMulNBitsMlp", *inputs[:9], N=8, activation="silu", **sizes)
    check_node(one, [np.float32(a / (1 + np.exp(-np.float64(a))) * b)])


def test_products_with_blocks_of_narrow_floats():
    x, float8 = noise(3, 40), ml_dtypes.float8_e4m3fn
    data, scales = codes(6, 20), abs(noise(6, 3)).astype(float8)
    halves = np.stack([data & 15, data >> 4], -1).reshape(6, 40).view(ml_dtypes.float4_e2m1fn)
    spread = np.float64(scales).repeat(16, 1)[:, :40]
    weights = map(Weight, (data, scales.view(np.uint8), np.float32(0.5)))
    expected = x @ (np.float64(halves) * spread / 2).T
    check_node(node("MatMulBlockQuantizedFp4Weight", x, *weights), [np.float32(expected)])
    data = noise(6, 40).astype(float8)
    weights = map(Weight, (data, np.float32(scales), np.float32(0.5), noise(6)))
    expected = np.float64((2 * x).astype(float8)) / 2 @ (np.float64(data) * spread).T + noise(6)
    one = node("MatMulBlockQuantizedFp8Weight", x, *weights, block_size=16)
    check_node(one, [np.float32(expected)])


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (grouped(1, 4, k_quant_type="PER_TENSOR"), "needs k_scale"),
        (grouped(1, 4, sliding_window_cache=1, local_window_size=9), "cannot hold a window of 9"),
        (grouped(1, 4, qk_output=3), "qk_output=3"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_nodes_are_refused_by_their_cause(one, cause):
    with pytest.raises(pyweb.Error, match=cause):
        ours(one)
