"""Small models, as onnxruntime's own quantizers and optimizer write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import GraphOptimizationLevel, quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import pyweb
from tests.graphs import assert_close, model_of, noise, ort

EVERY_LEVEL = GraphOptimizationLevel.ORT_ENABLE_ALL


def float_model(body, feeds, constants, **options):
    model = model_of(body, feeds, constants, **options)
    del model.opset_import[2:]
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def optimize(source, target, level=GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(target)
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def assert_runs_on_the_gpu(path, feeds, *, having):
    """Checks that the tool wrote these operators, and that pyweb then agrees with onnxruntime."""
    assert set(having) <= {node.op_type for node in onnx.load(path).graph.node}
    assert_close(pyweb.InferenceSession(path, strict=True).run(None, feeds), ort(path, feeds))


def quantize_dynamically(model, path, **options):
    """Quantizes to weights of 7 bits, whose products onnxruntime does not saturate on x86."""
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, path, reduce_range=True, extra_options=types, **options)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_bidirectional_lstm(tmp_path, per_channel):
    body = 's = LSTM <hidden_size = 6, direction = "bidirectional"> (x, w, r, b) y = MatMul(s, m)'
    constants = {"w": noise(2, 24, 8) / 3, "r": noise(2, 24, 6) / 3, "b": noise(2, 48) / 3}
    feeds, path = {"x": noise(5, 1, 8)}, tmp_path / "model.onnx"
    model = float_model(body, feeds, constants | {"m": noise(6, 3)})
    quantize_dynamically(model, path, per_channel=per_channel)
    assert_runs_on_the_gpu(path, feeds, having=["DynamicQuantizeLSTM"])


def test_a_quantized_and_optimized_encoder(tmp_path):
    body = """e, m = com.microsoft.EmbedLayerNormalization
                  (ids, kinds, words, places, parts, g, b, mask)
              a = com.microsoft.Attention <num_heads = 2> (e, qkv, qkv_bias, m)
              p = MatMul(a, w) s = Add(p, b) y = com.microsoft.SkipLayerNormalization(s, e, g, b)"""
    ids = noise(2, 5, dtype=np.int32)
    feeds = {"ids": ids, "kinds": ids % 2, "mask": np.int32([[1] * 5, [1, 1, 1, 0, 0]])}
    constants = {"words": noise(100, 8), "places": noise(9, 8), "parts": noise(2, 8)}
    constants |= {"g": noise(8), "b": noise(8, seed=1), "w": noise(8, 8)}
    constants |= {"qkv": noise(8, 24) / 3, "qkv_bias": noise(24)}
    quantized, path = tmp_path / "quantized.onnx", tmp_path / "model.onnx"
    quantize_dynamically(float_model(body, feeds, constants), quantized)
    optimize(quantized, path)
    having = ["QEmbedLayerNormalization", "QAttention", "DynamicQuantizeMatMul"]
    assert_runs_on_the_gpu(path, feeds, having=having)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_four_bit_weights_of_bitsandbytes(tmp_path, kind):
    feeds, path = {"x": noise(3, 37)}, tmp_path / "model.onnx"
    model = float_model("y = MatMul(x, w)", feeds, {"w": noise(37, 11)})
    quantizer = MatMulBnb4Quantizer(model, kind, block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    assert_runs_on_the_gpu(path, feeds, having=["MatMulBnb4"])


def test_a_quantized_convolutional_network_with_channels_last(tmp_path):
    body = """c = Conv <pads = [1, 1, 1, 1]> (x, w, b) r = Relu(c)
              m = MaxPool <kernel_shape = [2, 2]> (r) d = Conv <group = 8> (m, v)
              a = AveragePool <kernel_shape = [3, 3]> (d) y = GlobalAveragePool(a)"""
    constants = {"w": noise(8, 3, 3, 3) / 4, "b": noise(8), "v": noise(8, 1, 3, 3) / 3}
    feeds = {"x": noise(2, 3, 10, 10)}

    class Samples(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    quantized, path = tmp_path / "quantized.onnx", tmp_path / "model.onnx"
    quantization.quantize_static(
        float_model(body, feeds, constants),
        quantized,
        Samples(),
        quant_format=quantization.QuantFormat.QOperator,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    optimize(quantized, path, EVERY_LEVEL)
    assert_runs_on_the_gpu(path, feeds, having=["QLinearConv", "NhwcMaxPool"])


CHANNEL_BLOCKS = {
    "a residual block": """
        c = Conv <pads = [1, 1, 1, 1]> (x, first, b) r = Relu(c) d = Conv(r, mix) s = Add(d, r)
        m = MaxPool <kernel_shape = [2, 2]> (s) y = Conv <pads = [1, 0, 1, 0]> (m, last)""",
    "squeeze and excitation": """
        c = Conv(x, first) d = Conv <group = 32> (c, depthwise) g = GlobalAveragePool(d)
        e = Conv(g, mix) s = Sigmoid(e) m = Mul(d, s) y = Conv(m, last)""",
    "upsampling and a join": """
        c = Conv(x, first) a = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        u = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric",
                    nearest_mode = "floor"> (a, , twice)
        y = Concat <axis = 1> (u, c)""",
}


def in_channel_blocks(body, path):
    """Saves a network at the optimizer's highest level. Returns its feeds and its block size."""
    feeds = {"x": noise(2, 3, 10, 8)}
    constants = {"first": noise(32, 3, 3, 3), "b": noise(32), "mix": noise(32, 32, 1, 1) / 5}
    constants |= {"depthwise": noise(32, 1, 3, 3), "last": noise(4, 32, 3, 3)}
    constants["twice"] = np.float32([1, 1, 2, 2])
    optimize(float_model("y = Conv(x, w)", feeds, {"w": noise(4, 3, 3, 3)}), path, EVERY_LEVEL)
    (padded,) = onnx.load(path).graph.initializer
    optimize(float_model(body, feeds, constants), path, EVERY_LEVEL)
    return feeds, padded.dims[0]


@pytest.mark.parametrize("name", CHANNEL_BLOCKS)
def test_a_network_with_channels_in_blocks(tmp_path, name):
    path = tmp_path / "model.onnx"
    feeds, size = in_channel_blocks(CHANNEL_BLOCKS[name], path)
    if name == "upsampling and a join":  # no shape of it tells the block size
        with pytest.raises(pyweb.UnsupportedError, match=r"pyweb\.nchwc_block_size"):
            pyweb.InferenceSession(path)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"pyweb.nchwc_block_size": str(size)})
        onnx.save(model, path)
    assert_runs_on_the_gpu(path, feeds, having=["ReorderOutput"])


@pytest.mark.parametrize(
    "activation",
    [
        "Elu <alpha = 0.7>",
        "HardSigmoid <alpha = 0.3, beta = 0.4>",
        "LeakyRelu",
        "ParametricSoftplus <alpha = 2.0, beta = 0.5>",
        "ScaledTanh <alpha = 2.0, beta = 0.5>",
        "Selu <gamma = 2.0>",
        "Softplus",
        "Softsign",
        "ThresholdedRelu <alpha = 0.3>",
    ],
)
def test_each_activation_that_is_fused_into_gemm(tmp_path, activation):
    feeds, path = {"x": noise(3, 5)}, tmp_path / "model.onnx"
    opset = 8 if activation.startswith(("Parametric", "Scaled")) else 21
    body = f"g = Gemm(x, w, b) y = {activation} (g)"
    optimize(float_model(body, feeds, {"w": noise(5, 4), "b": noise(4)}, opset=opset), path)
    assert_runs_on_the_gpu(path, feeds, having=["FusedGemm"])
