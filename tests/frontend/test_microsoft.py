"""The operators of com.microsoft, beside onnxruntime or beside what they are made of."""

import numpy as np
import pytest
from onnxruntime import quantization

from tests.graphs import (
    assert_close,
    check,
    model_of,
    noise,
    ort,
    reference,
    result_of,
    session_of,
)

B, S, T, N, WIDTH = 2, 5, 7, 3, 12


def beside_ort(call, feeds, constants=None, outputs="y"):
    """Compares one com.microsoft node with onnxruntime. An output named "_" is omitted."""
    names = ", ".join(name.strip("_") for name in outputs)
    wanted = [name for name in outputs if name != "_"]
    return check(f"{names} = com.microsoft.{call}", feeds, constants, oracle=ort, outputs=wanted)


@pytest.mark.parametrize(
    ("call", "outputs"),
    [
        ("Gelu(x)", "y"),
        ("BiasGelu(x, b)", "y"),
        ("FastGelu(x, b)", "y"),
        ("QuickGelu <alpha = 1.5> (x)", "y"),
        ("SkipLayerNormalization(x, skip, g, b, g)", "y__t"),
        ("SkipSimplifiedLayerNormalization(x, skip, g, b)", "y__t"),
        ("FusedMatMul <alpha = 0.5, transB = 1> (x, skip)", "y"),
        ("FusedMatMul <transA = 1, transBatchA = 1, transBatchB = 1> (x, skip)", "y"),
        (
            'FusedConv <activation = "Clip", activation_params = [0.0, 1.0], pads = [1, 1]> (x, w)',
            "y",
        ),
    ],
)
def test_fused_operators(call, outputs):
    feeds = {"x": noise(B, S, WIDTH), "skip": noise(B, S, WIDTH, seed=1)}
    beside_ort(
        call, feeds, {"b": noise(WIDTH), "g": noise(WIDTH, seed=1), "w": noise(4, S, 3)}, outputs
    )


@pytest.mark.parametrize(
    ("call", "spelled"),
    [
        ("BiasAdd(x, b, x)", "t = Add(x, b) y = Add(t, x)"),
        (
            "BiasSplitGelu(x, b)",
            "t = Add(x, b) l, r = Split <axis = -1, num_outputs = 2> (t) g = Gelu(r) y = Mul(l, g)",
        ),
        (
            "GroupNorm <activation = 1, groups = 3> (x, b, b)",
            """t = Transpose <perm = [0, 3, 1, 2]> (x)
                n = GroupNormalization <num_groups = 3> (t, b, b)
               s = Sigmoid(n) m = Mul(n, s) y = Transpose <perm = [0, 2, 3, 1]> (m)""",
        ),
    ],
)
def test_operators_that_onnxruntime_has_only_on_gpus(call, spelled):
    feeds, constants = {"x": noise(B, S, T, WIDTH)}, {"b": noise(WIDTH)}
    expected = reference(model_of(spelled, feeds, constants), feeds)
    assert_close([result_of(f"y = com.microsoft.{call}", feeds, constants)], expected)


def test_embed_layer_normalization():
    ids = noise(B, S, dtype=np.int32)
    feeds = {"ids": ids, "kinds": ids % 2, "mask": np.int32([[1] * 5, [1, 1, 0, 0, 0]])}
    constants = {
        "w": noise(100, WIDTH),
        "p": noise(9, WIDTH),
        "s": noise(2, WIDTH),
        "g": noise(WIDTH),
    }
    beside_ort("EmbedLayerNormalization(ids, kinds, w, p, s, g, g, mask)", feeds, constants, "ymt")


@pytest.mark.parametrize(
    "mask",
    [
        np.int32([5, 2]),
        np.int32([5, 4, 1, 0]),
        noise(B, S, dtype=np.int32) % 3 // 2 | np.int32([1, 0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_each_kind_of_mask(mask, causal):
    mask = mask.copy()
    if causal:
        mask[2:] = 0  # a query that sees no key has no defined result
    constants = {"w": noise(8, 3 * WIDTH) / 3, "b": noise(3 * WIDTH)}
    call = f"Attention <num_heads = {N}, unidirectional = {causal}> (x, w, b, mask)"
    beside_ort(call, {"x": noise(B, S, 8), "mask": mask}, constants)


def test_attention_with_a_past():
    feeds = {"x": noise(B, S, 8), "past": noise(2, B, N, T, 4)}
    constants = {"w": noise(8, 3 * WIDTH) / 3, "b": noise(3 * WIDTH)}
    beside_ort(
        f"Attention <num_heads = {N}, unidirectional = 1> (x, w, b, , past)", feeds, constants, "yp"
    )


@pytest.mark.parametrize("bias", [(1, 1), (B, 1), (1, N), (B, N)])
def test_multi_head_attention_broadcasts_its_bias(bias):
    feeds = {
        "q": noise(B, S, WIDTH),
        "k": noise(B, T, WIDTH),
        "v": noise(B, T, 6),
        "a": noise(*bias, S, T),
    }
    session = beside_ort(
        f"MultiHeadAttention <num_heads = {N}> (q, k, v, b, , a)", feeds, {"b": noise(30)}
    )
    assert session.stats.dispatches == 3


def test_present_keys_are_made_only_when_asked_for():
    feeds = {name: noise(B, S, WIDTH, seed=seed) for seed, name in enumerate("qkv")}
    feeds |= {"pk": noise(B, N, T, 4), "pv": noise(B, N, T, 4, seed=1)}
    beside_ort(
        f"MultiHeadAttention <num_heads = {N}> (q, k, v, , , , pk, pv)", feeds, outputs="yab"
    )
    body = f"y, a, b = com.microsoft.MultiHeadAttention <num_heads = {N}> (q, k, v)"
    session = session_of(model_of(body, feeds, outputs="yab"))
    session.run(["y"], feeds)
    assert session.stats.dispatches == 1


def test_packed_attention_equals_attention_on_each_sequence():
    x, constants = noise(7, 8), {"w": noise(8, 3 * WIDTH) / 3, "b": noise(3 * WIDTH)}
    plain = f"y = com.microsoft.Attention <num_heads = {N}> (x, w, b)"
    parts = [
        ort(model_of(plain, {"x": part[None]}, constants), {"x": part[None]})[0][0]
        for part in (x[:2], x[2:])
    ]
    feeds = {
        "x": x,
        "offsets": np.int32([[0, 1, 5, 6, 7], [8, 9, 2, 3, 4]]),
        "starts": np.int32([0, 2, 7]),
    }
    packed = f"y = com.microsoft.PackedAttention <num_heads = {N}> (x, w, b, offsets, starts)"
    assert_close([result_of(packed, feeds, constants)], [np.concatenate(parts)])
    feeds["x"] = (x @ constants["w"]).reshape(7, 3, N, 4).transpose(0, 2, 1, 3)
    packed = (
        f"y = com.microsoft.PackedMultiHeadAttention <num_heads = {N}> (x, , , b, offsets, starts)"
    )
    assert_close([result_of(packed, feeds, constants)], [np.concatenate(parts)])


@pytest.mark.parametrize("zeros", ["", ", z"])
def test_four_bit_products_on_ragged_tiles(zeros):
    constants = {
        "b": noise(33, 3, 8, dtype=np.uint8) * 3,
        "s": noise(33 * 3),
        "z": noise(33 * 2, dtype=np.uint8),
    }
    beside_ort(
        f"MatMulNBits <K = 40, N = 33, bits = 4, block_size = 16> (a, b, s{zeros})",
        {"a": noise(17, 40)},
        constants,
    )


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_what_onnxruntimes_quantizer_writes(tmp_path, form):
    body = """c = Conv <pads = [1, 1, 1, 1]> (x, w, b) l = LeakyRelu(c) s = Sigmoid(l)
        m = Mul(l, s) a = Add(m, c)
              p = AveragePool <kernel_shape = [2, 2]> (a) j = Concat <axis = 1> (p, p)
                  g = GlobalAveragePool(j)
              f = Flatten(g) e = Gemm(f, v, u) y = Softmax(e)"""
    constants = {"w": noise(8, 3, 3, 3) / 4, "b": noise(8), "v": noise(16, 5) / 4, "u": noise(5)}
    samples = [{"x": noise(2, 3, 9, 9, seed=seed)} for seed in range(4)]
    model = model_of(body, samples[0], constants)
    model.graph.output[0].type.tensor_type.elem_type = 1
    del model.opset_import[1:]

    class Samples(quantization.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        model,
        path,
        Samples(),
        quant_format=form,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    # Rounding may fall either way, by a step of the output's 255.
    np.testing.assert_allclose(
        session_of(path).run(None, samples[0])[0], ort(path, samples[0])[0], atol=1.01 / 255
    )


def test_dynamic_quantization():
    constants = {"b": noise(40, 9, dtype=np.int8) - 50, "s": abs(noise(9))}
    beside_ort("DynamicQuantizeMatMul(a, b, s)", {"a": noise(5, 40)}, constants)
