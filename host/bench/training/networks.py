"""The networks that are trained, with seeded weights and one batch."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..graphs import GraphBuilder

_CLASSES = 10


class Task(NamedTuple):
    """A classifier, all of whose initializers of floats are trained."""

    model: bytes
    feeds: dict[str, Any]
    labels: Any


def _finish(g: GraphBuilder, logits: str, *, batch: int) -> Task:
    return Task(*g.finish(logits), labels=np.random.default_rng(0).integers(_CLASSES, size=batch))


def _mlp(batch: int = 128, widths: tuple[int, ...] = (784, 512, 256)) -> Task:
    g = GraphBuilder()
    x = g.input(batch, widths[0])
    for depth, width in itertools.pairwise(widths):
        x = g("Relu", g.linear(x, depth, width))
    return _finish(g, g.linear(x, widths[-1], _CLASSES), batch=batch)


def _convnet(batch: int = 32, size: int = 32, widths: tuple[int, ...] = (3, 32, 64, 64)) -> Task:
    g = GraphBuilder()
    x = g.input(batch, widths[0], size, size)
    for inputs, outputs in itertools.pairwise(widths):
        x = g("Relu", g.conv(x, (outputs, inputs, 3, 3)))
        x, size = g("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), size // 2
    logits = g.linear(g("Flatten", x), widths[-1] * size * size, _CLASSES)
    return _finish(g, logits, batch=batch)


def _transformer(batch: int = 8, tokens: int = 64, width: int = 128, layers: int = 2) -> Task:
    g = GraphBuilder()
    x = g.input(batch, tokens, width)
    for _ in range(layers):
        x = g.encoder_layer(x, (batch, tokens, width), heads=4)
    pooled = g("ReduceMean", x, g.constant(np.array([1], np.int64)), keepdims=0)
    return _finish(g, g.linear(pooled, width, _CLASSES), batch=batch)


TASKS: dict[str, Callable[[], Task]] = {
    "mlp": _mlp,
    "convnet": _convnet,
    "transformer": _transformer,
}
