"""Builds the benchmark suite: single kernels, and networks with seeded weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

Workload = tuple[bytes, dict[str, Any]]


class GraphBuilder:
    """Builds a model and its feeds. Each method adds to it, and returns a value's name."""

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self._dtype = np.dtype(dtype)
        self._random = np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._feeds: dict[str, Any] = {}

    def input(self, *shape: int) -> str:
        name = f"x{len(self._feeds)}"
        self._feeds[name] = self._random.standard_normal(shape, np.float32).astype(self._dtype)
        return name

    def constant(self, array: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int, fan_in: int = 100) -> str:
        values = self._random.standard_normal(shape, np.float32) / math.sqrt(fan_in)
        return self.constant(values.astype(self._dtype))

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def linear(self, x: str, depth: int, width: int) -> str:
        product = self("MatMul", x, self.weight(depth, width, fan_in=depth))
        return self("Add", product, self.weight(width))

    def product_in_4_bits(self, x: str, depth: int, width: int) -> str:
        """Adds a MatMulNBits whose `accuracy_level` permits float16."""
        codes = self._random.integers(0, 256, (width, depth // 32, 16), np.uint8)
        scales = self.weight(width * depth // 32, fan_in=16 * depth)
        sizes = {"K": depth, "N": width, "block_size": 32, "accuracy_level": 2}
        return self("MatMulNBits", x, self.constant(codes), scales, domain="com.microsoft", **sizes)

    def conv(self, x: str, shape: Sequence[int], *, group: int = 1, stride: int = 1) -> str:
        """Adds a padded convolution with a bias, and with weights of this shape."""
        weights = self.weight(*shape, fan_in=math.prod(shape[1:]))
        pads, strides = [k // 2 for k in shape[2:]] * 2, [stride] * len(shape[2:])
        bias = self.weight(shape[0])
        return self("Conv", x, weights, bias, group=group, pads=pads, strides=strides)

    def attention(self, q: str, k_transposed: str, v: str, *, depth: int) -> str:
        scale = self.constant(np.array(math.sqrt(depth), self._dtype))
        return self(
            "MatMul", self("Softmax", self("Div", self("MatMul", q, k_transposed), scale)), v
        )

    def encoder_layer(self, x: str, shape: tuple[int, int, int], *, heads: int) -> str:
        """Adds one of BERT's layers, for an `x` of the shape [batch, tokens, width]."""
        batch, tokens, width = shape
        split = self.constant(np.array([batch, tokens, heads, width // heads], np.int64))
        q, k_transposed, v = (
            self("Transpose", self("Reshape", self.linear(x, width, width), split), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        mixed = self.attention(q, k_transposed, v, depth=width // heads)
        mixed = self("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self("Reshape", mixed, self.constant(np.array(shape, np.int64)))
        x = self.norm(self("Add", x, self.linear(mixed, width, width)), width)
        hidden = self("Gelu", self.linear(x, width, 4 * width))
        return self.norm(self("Add", x, self.linear(hidden, 4 * width, width)), width)

    def norm(self, x: str, width: int) -> str:
        scale = self.constant(np.ones(width, self._dtype))
        return self("LayerNormalization", x, scale, self.weight(width))

    def finish(self, output: str) -> Workload:
        value, element = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(self._dtype)
        inputs = [value(name, element, x.shape) for name, x in self._feeds.items()]
        outputs = [value(output, element, None)]
        graph = helper.make_graph(self._nodes, "bench", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return model.SerializeToString(), self._feeds


def _matmul(m: int, k: int, n: int, dtype: DTypeLike = np.float32) -> Workload:
    g = GraphBuilder(dtype)
    return g.finish(g("MatMul", g.input(m, k), g.weight(k, n, fan_in=k)))


def _four_bits(rows: int) -> Workload:
    """Returns the feed-forward products of a small language model, for a prompt or a token."""
    g = GraphBuilder(np.float16)
    x = g.input(rows, 1024)
    for _ in range(4):
        x = g.product_in_4_bits(g.product_in_4_bits(x, 1024, 4096), 4096, 1024)
    return g.finish(x)


def _conv(image: Sequence[int], weights: Sequence[int]) -> Workload:
    g = GraphBuilder()
    return g.finish(g.conv(g.input(*image), weights, group=image[1] // weights[1]))


def _unary(op_type: str, *shape: int, **attributes: Any) -> Workload:
    g = GraphBuilder()
    return g.finish(g(op_type, g.input(*shape), **attributes))


def _attention(tokens: int, dtype: DTypeLike = np.float32) -> Workload:
    g = GraphBuilder(dtype)
    q, k, v = (g.input(1, 8, tokens, 64) for _ in range(3))
    return g.finish(g.attention(q, g("Transpose", k, perm=[0, 1, 3, 2]), v, depth=64))


def _bert(
    layers: int = 6,
    tokens: int = 128,
    width: int = 384,
    heads: int = 12,
    dtype: DTypeLike = np.float32,
) -> Workload:
    g = GraphBuilder(dtype)
    x = g.input(1, tokens, width)
    for _ in range(layers):
        x = g.encoder_layer(x, (1, tokens, width), heads=heads)
    return g.finish(x)


def _resnet(stages: Sequence[int] = (3, 4, 6, 3), dtype: DTypeLike = np.float32) -> Workload:
    g = GraphBuilder(dtype)
    x = g("Relu", g.conv(g.input(1, 3, 224, 224), (64, 3, 7, 7), stride=2))
    x, channels = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, blocks in enumerate(stages):
        bottleneck = 64 << stage
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            y = g("Relu", g.conv(x, (bottleneck, channels, 1, 1)))
            y = g("Relu", g.conv(y, (bottleneck, bottleneck, 3, 3), stride=stride))
            y = g.conv(y, (4 * bottleneck, bottleneck, 1, 1))
            if block == 0:
                x = g.conv(x, (4 * bottleneck, channels, 1, 1), stride=stride)
            x, channels = g("Relu", g("Add", y, x)), 4 * bottleneck
    return g.finish(g.linear(g("Flatten", g("GlobalAveragePool", x)), channels, 1000))


SUITE: dict[str, Callable[[], Workload]] = {
    "matmul 512x512x512": lambda: _matmul(512, 512, 512),
    "matmul 1024x1024x1024": lambda: _matmul(1024, 1024, 1024),
    "matmul 128x384x1536": lambda: _matmul(128, 384, 1536),
    "matmul 197x771x3001": lambda: _matmul(197, 771, 3001),
    "gemv 2048x2048": lambda: _matmul(1, 2048, 2048),
    "conv 3x3, 128 channels": lambda: _conv((1, 128, 28, 28), (128, 128, 3, 3)),
    "conv 128 wide, 16 groups": lambda: _conv((1, 768, 99), (768, 48, 128)),
    "conv 1 wide, 4 groups": lambda: _conv((1, 768, 128), (3072, 192, 1)),
    "conv 1 wide, 4 groups, narrowing": lambda: _conv((1, 3072, 128), (768, 768, 1)),
    "conv 3x3, depthwise": lambda: _conv((1, 144, 56, 56), (144, 1, 3, 3)),
    "transpose 2048x2048": lambda: _unary("Transpose", 2048, 2048),
    "transpose to channels-last": lambda: _unary("Transpose", 4, 64, 112, 112, perm=[0, 2, 3, 1]),
    "transpose to channels-first": lambda: _unary("Transpose", 4, 112, 112, 64, perm=[0, 3, 1, 2]),
    "transpose heads": lambda: _unary("Transpose", 8, 512, 12, 64, perm=[0, 2, 1, 3]),
    "softmax 2048x1024": lambda: _unary("Softmax", 2048, 1024),
    "attention 512 tokens": lambda: _attention(512),
    "attention 2048 tokens": lambda: _attention(2048),
    "bert-shaped": _bert,
    "6,000 nodes": lambda: _bert(layers=207, tokens=16, width=32, heads=4),
    "resnet-shaped": _resnet,
    "float16 matmul 1024x1024x1024": lambda: _matmul(1024, 1024, 1024, np.float16),
    "float16 attention 2048 tokens": lambda: _attention(2048, np.float16),
    "float16 bert-shaped": lambda: _bert(dtype=np.float16),
    "float16 resnet-shaped": lambda: _resnet(dtype=np.float16),
    "4-bit layers, 128 rows": lambda: _four_bits(128),
    "4-bit layers, a row": lambda: _four_bits(1),
}
