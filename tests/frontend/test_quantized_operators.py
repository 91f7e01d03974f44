"""onnxruntime's quantized operators and GGUF's formats, one node at a time."""

import numpy as np
import onnxruntime
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import pyweb
from tests.graphs import (
    check,
    explain,
    ints,
    model_of,
    noise,
    ort,
    reference,
    result_of,
    session_of,
)
from tests.quantized import LSTM_WEIGHTS, codes, gguf_blocks, lstm_constants

LATTICES = ["iq1_m", "iq1_s", "iq2_s", "iq2_xs", "iq2_xxs", "iq3_s", "iq3_xxs"]
DECODED = [x.removeprefix("gguf:") for x in GGUF_FORMATS if x.removeprefix("gguf:") not in LATTICES]


def on_one_thread(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize(
    ("attributes", "optional", "per_channel"),
    [
        ('direction = "bidirectional"', "b, , h0, c0, ", False),
        ('direction = "bidirectional", clip = 0.7', "b, lengths, h0, c0, p", True),
        (
            """direction = "reverse", input_forget = 1, activation_alpha = [0.3, 1.5],
               activation_beta = [0.4, 0.8], activations = ["HardSigmoid", "Tanh", "ScaledTanh"]""",
            ", , , , ",
            False,
        ),
    ],
)
def test_dynamic_quantize_lstm(attributes, optional, per_channel):
    directions = 2 if "bidirectional" in attributes else 1
    constants = lstm_constants(directions=directions, width=7, size=5, per_channel=per_channel)
    constants |= {"p": noise(directions, 15), "c0": noise(directions, 4, 5)}
    x = noise(6, 4, 7)
    x[5] *= 3  # beyond every length
    feeds = {"x": x, "h0": noise(directions, 4, 5, seed=1), "lengths": np.int32([5, 2, 0, 4])}
    body = f"""y, h, c = com.microsoft.DynamicQuantizeLSTM <hidden_size = 5, {attributes}>
               (x, w, r, {optional}, {LSTM_WEIGHTS})"""
    check(body, feeds, constants, oracle=on_one_thread, outputs="yhc")


def test_lstm_weights_stay_in_bytes_and_lengths_share_plans():
    constants = lstm_constants(directions=1, width=64, size=64)
    body = f"""y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 64>
               (x, w, r, , , , , , {LSTM_WEIGHTS})"""
    feeds = {"x": noise(3, 1, 64)}
    session = session_of(model_of(body, feeds, constants, axes={"x": ["n", 1, 64]}))
    built = []
    for length in range(3, 8):
        session.run(None, {"x": noise(length, 1, 64)})
        built.append(session.stats.plans_built)
    assert built[-1] == built[1]
    assert explain(session, feeds).weight_bytes < 1.1 * (constants["w"].size + constants["r"].size)


@pytest.mark.parametrize("mask", [np.int32([4, 7]), np.int32([[1, 0, 1, 1, 1, 0, 1], [1] * 7])])
def test_qattention_with_a_past_and_a_scale_for_each_column(mask):
    feeds = {"x": codes(2, 3, 10), "mask": mask, "past": noise(2, 2, 3, 4, 4)}
    constants = {
        "w": codes(10, 36),
        "b": noise(36),
        "s": np.float32(0.01),
        "z": np.uint8(120),
        "ws": abs(noise(36)) / 200,
        "wz": noise(36, dtype=np.uint8) + 80,
    }
    body = """y, p = com.microsoft.QAttention <num_heads = 3, unidirectional = 1, scale = 0.3>
              (x, w, b, s, ws, mask, z, wz, past)"""
    check(body, feeds, constants, oracle=ort, outputs="yp")


@pytest.mark.parametrize("segments", [True, False])
def test_qembed_layer_normalization(segments):
    ids = noise(2, 5, dtype=np.int32)
    feeds = {"ids": ids, "kinds": ids % 2, "mask": np.int32([[1] * 5, [1, 1, 0, 0, 0]])}
    constants = {"w": codes(100, 12), "p": codes(9, 12), "k": codes(2, 12)}
    constants |= {"g": codes(12), "b": codes(12, seed=1)}
    for index in range(5):
        constants |= {f"s{index}": np.float32(0.01 + index / 99), f"z{index}": np.uint8(99 + index)}
    kinds, k, s2, z2 = ("kinds", "k", "s2", "z2") if segments else [""] * 4
    body = f"""y, m = com.microsoft.QEmbedLayerNormalization
               (ids, {kinds}, w, p, {k}, g, b, mask, s0, s1, {s2}, s3, s4, z0, z1, {z2}, z3, z4)"""
    check(body, feeds, constants, oracle=ort, outputs="ym")


BNB4 = "y = com.microsoft.MatMulBnb4 <K = 95, N = 67, block_size = 64, {}> (x, w, s)"
BNB4_WEIGHTS = {"w": codes(3183), "s": abs(noise(100))}


@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4_keeps_its_weights_packed(kind):
    feeds = {"x": noise(2, 3, 95)}
    session = check(BNB4.format(f"quant_type = {kind}"), feeds, BNB4_WEIGHTS, oracle=ort)
    assert explain(session, feeds).weight_bytes < 4500


def test_matmul_bnb4_without_its_transpose():
    """The CPU provider disregards `transB`, so it only supplies the matrix."""
    identity, x = {"x": np.eye(95, dtype=np.float32)}, noise(3, 67)
    (matrix,) = ort(model_of(BNB4.format("quant_type = 1"), identity, BNB4_WEIGHTS), identity)
    body = BNB4.format("quant_type = 1, transB = 0")
    check(body, {"x": x}, BNB4_WEIGHTS, oracle=lambda *_: [x @ matrix.T])


def test_sixteen_bit_products():
    feeds = {"a": codes(3, 5, dtype=np.int16) // 4, "b": codes(5, 4, dtype=np.int16) // 4}
    check("y = com.microsoft.MatMulInteger16(a, b)", feeds, oracle=ort)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "call",
    [
        "QLinearConv <channels_last = 1, group = 2, strides = [2,1]> (x, s, z, w, ws, wz, t, z, b)",
        "QLinearConv <group = 3> (x, s, z, w, ws, wz, t, z)",
        "NhwcMaxPool <kernel_shape = [3,2], strides = [2,2], pads = [1,0,1,0], ceil_mode = 1> (x)",
        "QLinearAveragePool <channels_last = 1, kernel_shape = [3, 3]> (x, s, z, t, z)",
        "QLinearGlobalAveragePool <channels_last = 1> (x, s, z, s, z)",
    ],
)
def test_quantized_images(call, dtype):
    # Weights of 7 bits keep onnxruntime's pairs of products from saturating on x86.
    constants = {"w": codes(6, 2, 3, 3, dtype=dtype) // 2, "b": noise(6, dtype=np.int32) * 30}
    constants |= {"s": np.float32(0.013), "t": np.float32(0.037), "z": dtype(90)}
    constants |= {"ws": abs(noise(6)) / 200, "wz": dtype(0)}
    check(f"y = com.microsoft.{call}", {"x": codes(2, 6, 7, 4, dtype=dtype)}, constants, oracle=ort)


def test_qlinear_reduce_mean():
    feeds = {"x": codes(3, 7, 5)}
    constants = {"s": np.float32(0.013), "t": np.float32(0.011), "z": np.uint8(90), "a": ints(-2)}
    spelled = """r = DequantizeLinear(x, s, z) m = ReduceMean <keepdims = 0> (r, a)
                 y = QuantizeLinear(m, t, z)"""
    expected = reference(model_of(spelled, feeds, constants), feeds)
    body = "y = com.microsoft.QLinearReduceMean <axes = [-2], keepdims = 0> (x, s, z, t, z)"
    check(body, feeds, constants, oracle=lambda *_: expected)


@pytest.mark.parametrize("name", DECODED)
def test_gguf_formats_are_decoded_exactly_and_stay_packed(name):
    elements, _ = GGUF_BLOCK_SIZES[GGUF_FORMATS[f"gguf:{name}"]]
    blocks, feeds = gguf_blocks(name, 6), {"one": np.float32([1])}
    body = f"""w = DequantizePacked <format = "gguf:{name}", shape = [3, {2 * elements}]> (x)
               y = Mul(w, one)"""
    model = model_of(body, feeds, {"x": blocks.ravel()}, opset=29)
    session = session_of(model)
    np.testing.assert_array_equal(session.run(None, feeds), reference(model, feeds), strict=True)
    assert explain(session, feeds).weight_bytes < blocks.size + 1200  # mxfp4 has 256 scales


def test_gguf_blocks_that_cannot_be_decoded_are_named():
    call = 'y = DequantizePacked <format = "gguf:{}", shape = [256]> (x)'
    with pytest.raises(pyweb.UnsupportedError, match="iq2_xxs"):
        result_of(call.format("iq2_xxs"), {"x": codes(66)}, opset=29)
    with pytest.raises(pyweb.Error, match=r"does not hold \[256\]"):
        result_of(call.format("q4_k"), {"x": codes(66)}, opset=29)


@pytest.mark.parametrize(
    ("number", "table"),
    [
        (0, noise(3, 256).view(np.uint8)),
        (1, noise(3, 256, dtype=np.float16).view(np.uint8)),
        (30, noise(3, 256).view(np.uint16)[:, 1::2].copy().view(np.uint8)),
        (8, gguf_blocks("q8_0", 24).reshape(3, -1)),
        (13, gguf_blocks("q5_k", 3)),
    ],
)
def test_gather_packed(number, table):
    body = (
        f"y = com.microsoft.GatherPacked <K = 256, packed_type = {number}, output_dtype = 1> (t, i)"
    )
    check(body, {"i": np.int64([[2, -1], [3, 1]])}, {"t": table}, oracle=ort)
