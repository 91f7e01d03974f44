"""To static int8 in QDQ form: weights for each output channel, and the activations that they meet.

An activation's range is the one within which rounding and clipping together cost the least, on the
calibration data.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from .editor import Editor, attributes_of, is_standard

Observe = Callable[[Sequence[str]], Iterable[Sequence[Any]]]  # these values, for each sample

_TINY = float(np.finfo(np.float32).tiny)
_SHARES = np.linspace(1, 0.3, 15)  # of the range that was seen


def _channel_axis(editor: Editor, node: onnx.NodeProto) -> int | None:
    if not is_standard(node, "Conv", "MatMul", "Gemm"):
        return None
    weight = editor.finite_weight(node.input[1])
    if weight is None or (node.op_type != "Conv" and weight.ndim != 2):
        return None
    return 0 if node.op_type == "Conv" or attributes_of(node).get("transB") else 1


def _grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    scale = max(high / 255 - low / 255, _TINY)
    return np.float32(scale), np.uint8(np.clip(round(-low / scale), 0, 255))


def _cost(x: Any, scale: np.float32, zero: np.uint8) -> float:
    kept = np.rint(x / scale).clip(-int(zero), 255 - int(zero)) * scale
    return float(np.square(kept - x, dtype=np.float64).sum())


def _grids(names: Sequence[str], observe: Observe) -> dict[str, tuple[np.float32, np.uint8]]:
    """In two passes, so that memory does not grow with the data."""
    lows, highs = np.zeros((2, len(names)))
    for values in observe(names):
        finite = [x[np.isfinite(x)] for x in values]
        lows = np.minimum(lows, [x.min(initial=0) for x in finite])
        highs = np.maximum(highs, [x.max(initial=0) for x in finite])
    grids = [[_grid(a * s, b * s) for s in _SHARES] for a, b in zip(lows, highs, strict=True)]
    costs = np.zeros((len(names), len(_SHARES)))
    for values in observe(names):
        for place, x in enumerate(values):
            costs[place] += [_cost(x[np.isfinite(x)], *grid) for grid in grids[place]]
    return {name: grids[i][costs[i].argmin()] for i, name in enumerate(names)}


def to_qdq(editor: Editor, observe: Observe) -> None:
    axes = [_channel_axis(editor, node) for node in editor.old]
    pairs = list(zip(editor.old, axes, strict=True))
    names = list(dict.fromkeys(node.input[0] for node, axis in pairs if axis is not None))
    grids = _grids(names, observe) if names else {}

    def parameters(name: str, scale: Any, zero: Any) -> list[str]:
        return [editor.constant(f"{name}_scale", scale), editor.constant(f"{name}_zero", zero)]

    @functools.cache
    def activation(name: str) -> str:
        grid = parameters(name, *grids[name])
        codes = editor.add("QuantizeLinear", [name, *grid], editor.name(f"{name}_codes"))
        return editor.add("DequantizeLinear", [codes, *grid], editor.name(f"{name}_rounded"))

    @functools.cache
    def weights(name: str, axis: int) -> str:
        weight = editor.weight(name)
        others = tuple(i for i in range(weight.ndim) if i != axis)
        scales = np.maximum(abs(weight).max(others, keepdims=True) / 127, _TINY)
        # Unsigned, because onnxruntime's products with signed weights saturate on many x86 CPUs.
        codes = editor.constant(f"{name}_codes", np.uint8(np.rint(weight / scales) + 128))
        grid = parameters(name, scales.ravel(), np.full(scales.size, 128, np.uint8))
        editor.changed += 1
        rounded = editor.name(f"{name}_rounded")
        return editor.add("DequantizeLinear", [codes, *grid], rounded, axis=axis)

    for node, axis in pairs:
        inputs = [] if axis is None else [activation(node.input[0]), weights(node.input[1], axis)]
        editor.copy(node).input[: len(inputs)] = inputs
