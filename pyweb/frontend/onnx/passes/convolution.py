"""Folds zero padding before a convolution, and a batch norm after it, into the convolution."""

import dataclasses

import numpy as np

from pyweb.frontend.onnx.graph import INTERNAL, Node, private_name
from pyweb.frontend.onnx.passes.patterns import Match, Op, Var, rewrite


@rewrite(Op("Conv", Op("Pad", Var("x")).called("pad")).called("conv"))
def padded_conv(match: Match, output: str) -> list[Node]:
    pad, conv = match.node("pad"), match.node("conv")
    _, amounts, value, axes = (*pad.inputs, "", "", "")[:4]
    pads = match.constant(amounts) if amounts else pad.attributes.get("pads")
    fill = match.constant(value) if value else pad.attributes.get("value", 0)
    if pads is None or fill is None or np.any(fill) or axes or len(pads) % 2:
        return []
    sides = np.reshape(pads, (2, -1))  # [before or after, axis]
    own = conv.attributes.get("pads", [0] * sides[:, 2:].size)
    if (
        pad.attributes.get("mode", "constant") != "constant"
        or conv.attributes.get("auto_pad", "NOTSET") != "NOTSET"
        or sides[:, :2].any()
        or (sides < 0).any()
        or len(own) != sides[:, 2:].size
    ):
        return []
    attributes = conv.attributes | {"pads": (sides[:, 2:].ravel() + own).tolist()}
    return [dataclasses.replace(conv, inputs=(match["x"], *conv.inputs[1:]), attributes=attributes)]


@rewrite(Op("BatchNormalization", Op("Conv", Var("x"), Var("w")).called("conv")).called("norm"))
def conv_batch_norm(match: Match, output: str) -> list[Node]:
    conv, norm = match.node("conv"), match.node("norm")
    parts = (match["w"], *norm.inputs[1:], *filter(None, conv.inputs[2:]))
    arrays = [match.index.constants.get(name) for name in parts]
    if (
        match.index.readers[match["conv"]] > 1
        or len(norm.inputs) != 5
        or len(norm.outputs) != 1
        or norm.attributes.get("training_mode", 0)
        or not norm.attributes.get("spatial", 1)
        # Scaled float16 weights would be rounded again, and could overflow.
        or any(array is None or array.dtype.itemsize < 4 for array in arrays)
    ):
        return []
    folded = (private_name(f"{output}/weights"), private_name(f"{output}/bias"))
    epsilon = {"epsilon": norm.attributes.get("epsilon", 1e-5)}
    return [
        Node("FoldBatchNorm", parts, folded, attributes=epsilon, domain=INTERNAL),
        dataclasses.replace(conv, inputs=(match["x"], *folded), outputs=(output,)),
    ]
