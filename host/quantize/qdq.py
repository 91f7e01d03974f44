"""Converts a model to static int8, written as QuantizeLinear and DequantizeLinear nodes.

A weight gets a scale for each output channel. The activation that it multiplies gets one range: the
one in which rounding and clipping together cause the least error on the calibration data.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from .graphs import add_initializer, finite_weight_of, insert_before, is_standard, operand

# Given the names of values, yields their arrays for each calibration sample.
Observe = Callable[[Sequence[str]], Iterable[Sequence[Any]]]

_TINY = float(np.finfo(np.float32).tiny)
_RANGE_FRACTIONS = np.linspace(1, 0.3, 15)  # the candidates, as parts of the observed range


class Grid(NamedTuple):
    """The 256 values that a quantized activation can take."""

    scale: np.float32
    zero_point: np.uint8


def to_qdq(graph: ir.Graph, observe: Observe) -> bool:
    """Quantizes convolutions and products in place. Returns whether there were any."""
    axes = {node: axis for node in graph if (axis := _channel_axis(node)) is not None}
    if not axes:
        return False
    grids = _calibrate(list(dict.fromkeys(str(operand(node, 0).name) for node in axes)), observe)
    activations: dict[ir.Value, ir.Value] = {}
    weights: dict[tuple[ir.Value, int], ir.Value] = {}
    for node, axis in axes.items():
        x, weight = operand(node, 0), operand(node, 1)
        if x not in activations:
            activations[x] = _round_activation(graph, node, grids[str(x.name)])
        if (weight, axis) not in weights:
            weights[weight, axis] = _round_weight(graph, node, axis)
        node.replace_input_with(0, activations[x])
        node.replace_input_with(1, weights[weight, axis])
    return True


def _channel_axis(node: ir.Node) -> int | None:
    """Returns the axis of output channels in the node's weight, or None if it has no weight."""
    if not is_standard(node, "Conv", "MatMul", "Gemm"):
        return None
    weight = finite_weight_of(operand(node, 1))
    if weight is None or (node.op_type != "Conv" and weight.ndim != 2):
        return None
    return 0 if node.op_type == "Conv" or node.attributes.get_int("transB") else 1


def _round_activation(graph: ir.Graph, node: ir.Node, grid: Grid) -> ir.Value:
    """Returns the node's first input, quantized to the grid and dequantized."""
    x = operand(node, 0)
    scale = add_initializer(graph, f"{x.name}_scale", grid.scale)
    zero = add_initializer(graph, f"{x.name}_zero", grid.zero_point)
    codes = insert_before(node, "QuantizeLinear", [x, scale, zero], stem=f"{x.name}_codes")
    return insert_before(node, "DequantizeLinear", [codes, scale, zero], stem=f"{x.name}_rounded")


def _round_weight(graph: ir.Graph, node: ir.Node, axis: int) -> ir.Value:
    """Stores the node's weight as bytes with scales along `axis`, and returns it dequantized."""
    name, weight = operand(node, 1).name, finite_weight_of(operand(node, 1))
    assert weight is not None
    other_axes = tuple(i for i in range(weight.ndim) if i != axis)
    scales = np.maximum(abs(weight).max(other_axes, keepdims=True) / 127, _TINY)
    # Unsigned, because onnxruntime's products with signed weights saturate on many x86 CPUs.
    codes = (np.rint(weight / scales) + 128).astype(np.uint8)
    inputs = [
        add_initializer(graph, f"{name}_codes", codes),
        add_initializer(graph, f"{name}_scale", scales.ravel()),
        add_initializer(graph, f"{name}_zero", np.full(scales.size, 128, np.uint8)),
    ]
    return insert_before(node, "DequantizeLinear", inputs, stem=f"{name}_rounded", axis=axis)


def _calibrate(names: Sequence[str], observe: Observe) -> dict[str, Grid]:
    """Returns the best grid for each activation.

    One pass over the data finds the ranges, and a second compares the candidates within them, so
    that memory does not grow with the data.
    """
    lows, highs = np.zeros((2, len(names)))
    for sample in observe(names):
        finite = [x[np.isfinite(x)] for x in sample]
        lows = np.minimum(lows, [x.min(initial=0) for x in finite])
        highs = np.maximum(highs, [x.max(initial=0) for x in finite])
    candidates = [
        [_grid_between(low * fraction, high * fraction) for fraction in _RANGE_FRACTIONS]
        for low, high in zip(lows, highs, strict=True)
    ]
    errors = np.zeros((len(names), len(_RANGE_FRACTIONS)))
    for sample in observe(names):
        for index, x in enumerate(sample):
            errors[index] += [_squared_error(x[np.isfinite(x)], grid) for grid in candidates[index]]
    return {name: candidates[index][errors[index].argmin()] for index, name in enumerate(names)}


def _grid_between(low: float, high: float) -> Grid:
    scale = max(high / 255 - low / 255, _TINY)
    return Grid(np.float32(scale), np.uint8(np.clip(round(-low / scale), 0, 255)))


def _squared_error(x: Any, grid: Grid) -> float:
    zero = int(grid.zero_point)
    rounded = np.rint(x / grid.scale).clip(-zero, 255 - zero) * grid.scale
    return float(np.square(rounded - x, dtype=np.float64).sum())
