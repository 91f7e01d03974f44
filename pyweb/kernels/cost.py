"""The least work that a step stands for, against which a profile holds its time."""

import math

from pyweb.ir.dims import Size, prod
from pyweb.kernels.step import Step

_FREE = ("load", "literal", "size", "position", "result", "cast")
_AN_ELEMENT = {"reduce": 1, "softmax": 5, "normalize": 6}


def operations(step: Step) -> Size:
    """A multiply-add is two, and any other scalar function one."""
    outputs, operands = prod(step.shape), step.operands
    if step.kernel in ("matmul", "conv", "depthwise"):
        depth = operands["a"].shape[2] if step.kernel == "matmul" else operands["b"].shape[1]
        return 2 * outputs * depth * (2 if "up_b" in operands else 1)
    if step.kernel == "attention":
        *_, keys, depth = operands["k"].shape
        return 2 * prod(step.shape[:3]) * keys * (depth + step.shape[3])
    if step.kernel == "pool":
        return outputs * math.prod(step.attributes["window"].kernel)
    if step.kernel in _AN_ELEMENT:
        return _AN_ELEMENT[step.kernel] * prod(operands["x"].shape)
    return outputs * sum(part.op not in _FREE for part in step.epilogue.parts)


def traffic(step: Step) -> Size:
    """Bytes, if each buffer is read once. One that is gathered from counts as the result does."""
    written = prod(step.operands["x"].shape if step.kernel == "update" else step.shape)
    total = written * (step.output.bits // 8)
    exprs = [(x.expr, x.shape) for x in step.operands.values()] + [(step.epilogue, step.shape)]
    sizes = {}
    for expr, shape in exprs:
        for load in expr.parts:
            if load.storage and load.layout:
                moving = (x.size for axis in load.layout.axes for x in axis if x.moves)
                sizes[load.storage] = prod(shape if load.picks else moving)
    return sum((size * x.bits // 8 for x, size in sizes.items()), total)
