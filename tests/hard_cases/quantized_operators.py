"""Operators that onnxruntime's quantizer and optimizer write, and old ones that it still runs."""

import numpy as np

from tests.graphs import noise, reference
from tests.hard_cases import hard_case
from tests.quantized import LSTM_WEIGHTS, codes, gguf_blocks, lstm_constants


def cases():
    yield hard_case(
        "DynamicQuantizeLSTM",
        f"""y, h = com.microsoft.DynamicQuantizeLSTM <hidden_size = 3>
               (x, w, r, b, , , , , {LSTM_WEIGHTS})""",
        [{"x": noise(n, 1, 5)} for n in (3, 4)],
        lstm_constants(directions=1, width=5, size=3),
        outputs="yh",
        axes={"x": ["n", 1, 5]},
    )
    yield hard_case(
        "QAttention",
        "y = com.microsoft.QAttention <num_heads = 2> (x, w, b, s, s, mask, z, z)",
        [{"x": codes(2, 3, 5), "mask": np.int32([3, 2])}],
        {"w": codes(5, 24), "b": noise(24), "s": np.float32(0.01), "z": np.uint8(120)},
    )
    yield hard_case(
        "MatMulBnb4 with blocks that cross rows",
        "y = com.microsoft.MatMulBnb4 <K = 21, N = 7, block_size = 16, quant_type = 1> (x, w, s)",
        [{"x": noise(3, 21)}],
        {"w": codes(74), "s": abs(noise(10))},
    )
    yield hard_case(
        "QLinearConv, NhwcMaxPool and quantized averages with channels last",
        """c = com.microsoft.QLinearConv <channels_last = 1, pads = [1, 0, 1, 0]>
               (x, s, z, w, s, z, t, z)
           m = com.microsoft.NhwcMaxPool <kernel_shape = [2, 2]> (c)
           a = com.microsoft.QLinearAveragePool <channels_last = 1, kernel_shape = [3, 1]>
               (m, t, z, t, z)
           y = com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (a, t, z, t, z)""",
        [{"x": codes(1, 6, 6, 3)}],
        {"w": codes(5, 3, 3, 3), "s": np.float32(0.01), "t": np.float32(0.07), "z": np.uint8(120)},
        outputs="cmay",
    )
    yield hard_case(
        "ImageScaler",
        "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x)",
        [{"x": noise(1, 3, 2, 5)}],
        opset=8,
    )
    yield hard_case(
        "BatchNormalization of opset 9 with its training outputs",
        "y, a, b, c, d = BatchNormalization(x, v, v, v, v)",
        [{"x": noise(4, 3, 5)}],
        {"v": abs(noise(3))},
        outputs="yabcd",
        opset=9,
    )
    yield hard_case(
        "GGUF's q4_k",
        'y = DequantizePacked <format = "gguf:q4_k", shape = [2, 256]> (x)',
        [{"x": gguf_blocks("q4_k", 2).ravel()}],
        expected=reference,
        opset=29,
    )
