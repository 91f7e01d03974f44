"""Depthwise Conv and pooling, and the description of a window that dense Conv shares."""

import math
from collections.abc import Hashable

from pyweb.ir.dims import Size, ceil_div
from pyweb.ir.primitives import Window
from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.formulas import register
from pyweb.kernels.step import Step


def window_parameters(step: Step) -> tuple[dict[str, Hashable], dict[str, Size]]:
    """For an operand `a` [batch, spatial axes, channels]."""
    window: Window = step.attributes["window"]
    constants: dict[str, Hashable] = {
        "kernel": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "taps": math.prod(window.kernel),
        "padded": window.is_padded,
        "T": register(step.operands["a"].expr.dtype),
    }
    extents = step.operands["a"].shape[1:-1]
    sizes: dict[str, Size] = {}
    for axis, count in enumerate(window.positions(extents)):
        sizes[f"extent{axis}"], sizes[f"before{axis}"] = extents[axis], window.before[axis]
        sizes[f"positions{axis}"] = count
    return constants, sizes


def per_channel(step: Step, preferences: Preferences) -> Choice:
    """A tiling has the pixels for each invocation."""
    pixels, channels = step.shape
    constants, sizes = window_parameters(step)
    others = [f"direct {each}" for each in (1, 2, 4, 8)]
    _, (each,), reason, tunable = preferences.settle(step, "direct 4", "any adapter", others)
    quads = ceil_div(channels, 4)
    workgroups = ceil_div(ceil_div(pixels, each) * quads, 64)
    constants |= {"each": each, "function": step.attributes.get("function")}
    reason += f"; {each} pixels × 4 channels an invocation"
    template = "conv/depthwise" if step.kernel == "depthwise" else "pool"
    sizes |= {"M": pixels, "quads": quads}
    return Choice("direct", reason, template, workgroups, constants, sizes, {}, tunable)
