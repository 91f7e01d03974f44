"""A dense 3×3 Conv by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

One kernel transforms overlapping 6×6 patches of the image. MatMul then multiplies each of the 36
planes by its transformed weights, and a second kernel turns the products into 4×4 pixels.
"""

import math
from dataclasses import dataclass

import numpy as np

from pyweb.ir import ops
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, prod
from pyweb.ir.dtypes import FLOAT32
from pyweb.ir.tensor import Tensor, constant
from pyweb.kernels.builder import Builder
from pyweb.kernels.core.expr import Operand, Storage
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.matmul import MatMul
from pyweb.kernels.window import window_variables

_TILE, _PATCH = 4, 6
_PLANES = _PATCH**2
# Where the polynomials are evaluated, beside infinity. These round less than 0, ±1 and ±2 do.
_POINTS = (0.0, 0.75, -0.75, 1.5, -1.5)


def _powers(count: int) -> list[list[float]]:
    """Returns the matrix that evaluates a polynomial of `count` coefficients at all the points."""
    return [*([x**n for n in range(count)] for x in _POINTS), [0.0] * (count - 1) + [1.0]]


# The matrices that the literature calls Bᵀ, G and Aᵀ. Bᵀ and Aᵀ are exact in float32.
_OTHERS = [[y for y in _POINTS if y != x] for x in _POINTS]
_TO_PLANES = (
    *((*np.poly(others)[::-1].tolist(), 0.0) for others in _OTHERS),
    tuple(np.poly(_POINTS)[::-1].tolist()),
)
_SCALES = [*(math.prod(x - y for y in ys) for x, ys in zip(_POINTS, _OTHERS, strict=True)), 1.0]
_OF_FILTERS = np.array(_powers(3)) / np.array(_SCALES)[:, None]
_TO_PIXELS = tuple(zip(*_powers(_TILE), strict=True))


@dataclass(frozen=True, eq=False)
class ToPlanes(Kernel):
    """Transforms each patch that `window` covers of an image `a`, into [36, tiles, channels]."""

    name = "planes"
    lanes = 1

    window: p.Window

    def choose(self, step: Step, target: Target) -> Choice:
        _, tiles, channels = step.shape
        constants, sizes = window_variables(step, self.window)
        return Choice(
            variant="winograd",
            reason="the patches of a 3×3 Conv",
            template="conv/to_planes",
            workgroups=ceil_div(tiles * channels, 64),
            constants=constants | {"matrix": _TO_PLANES},
            sizes=sizes | {"tiles": tiles, "C": channels},
            shared=target.software,
        )

    def operations(self, step: Step) -> Size:
        return 2 * _PATCH * prod(step.shape)


@dataclass(frozen=True, eq=False)
class ToPixels(Kernel):
    """Turns products `x` [36, tiles, channels] into [pixels, channels] of images of this size."""

    name = "conv"
    lanes = 1

    height: Size
    width: Size

    def choose(self, step: Step, target: Target) -> Choice:
        _, tiles, channels = step.operands["x"].shape
        return Choice(
            variant="winograd",
            reason="forced" if "conv" in target.forced else "3×3, with enough channels and pixels",
            template="conv/to_pixels",
            workgroups=ceil_div(tiles * channels, 64),
            constants={"matrix": _TO_PIXELS},
            sizes={"tiles": tiles, "C": channels, "H": self.height, "W": self.width},
            shared=target.software,
        )

    def operations(self, step: Step) -> Size:
        return _PATCH * prod(step.operands["x"].shape)


def suits(tensor: Tensor, op: p.Conv, target: Target) -> bool:
    """Returns whether a Conv can be computed this way, and is forced to be or gains by it."""
    x, w = tensor.inputs
    forced = target.forced.get("conv")
    is_plain = op.window.strides == op.window.dilations == (1, 1) and op.window.kernel == (3, 3)
    has_plain_weights = w.is_constant and w.dtype is FLOAT32 and op.groups == 1
    if not (is_plain and has_plain_weights and x.dtype is FLOAT32) or forced not in (
        None,
        "winograd",
    ):
        return False
    outputs, channels = map(int, w.shape[:2])
    fewest = 0 if forced else _fewest_tiles(channels, outputs, software=target.software)
    most = target.max_binding // (4 * _PLANES * max(channels, outputs))
    if fewest is None or most < max(fewest, min(channels, outputs) + 32):
        return False
    tiles = _tiles(tensor)
    return not at_most_for_speed(tiles, fewest - 1) and _fits(tiles, most)


def _fits(tiles: Size, most: int) -> bool:
    """Returns `tiles <= most`. Only a plan for which it is true depends on it to be right."""
    return at_most_for_speed(tiles, most) and tiles <= most


def _fewest_tiles(channels: int, outputs: int, *, software: bool) -> int | None:
    """Returns from how many tiles on the arithmetic that is saved outweighs the added traffic."""
    operations_a_byte = 4 if software else 32
    saved = 2 * (9 * _TILE**2 - _PLANES) * channels * outputs
    planes = 2 * 4 * _PLANES * (channels + outputs)  # are written, and read again
    weights = 4 * (_PLANES - 9) * channels * outputs
    gain = saved - operations_a_byte * planes
    return -(-operations_a_byte * weights // gain) if gain > 0 else None


def _tiles(tensor: Tensor) -> Size:
    images, _, height, width = tensor.shape
    return images * ceil_div(height, _TILE) * ceil_div(width, _TILE)


def launch(builder: Builder, tensor: Tensor, op: p.Conv, image: Operand) -> Storage:
    """Adds the three steps that stand for a Conv, and returns their result."""
    w = tensor.inputs[1]
    images, outputs, height, width = tensor.shape
    channels, tiles = w.shape[1], _tiles(tensor)
    after = tuple(pad + _TILE - 1 for pad in op.window.after)
    patches = p.Window((_PATCH, _PATCH), (_TILE, _TILE), (1, 1), op.window.before, after)
    shape = (_PLANES, tiles, channels)
    planes = builder.launch(ToPlanes(patches), tensor, shape=shape, operands={"a": image})
    transform = constant(np.kron(_OF_FILTERS, _OF_FILTERS).astype(np.float32))
    filters = ops.matmul(transform, w.permute(2, 3, 1, 0).reshape(9, channels * outputs))
    operands = {
        "a": Operand.of(planes, shape),
        "b": builder.weights.packed(filters.reshape(_PLANES, channels, outputs)),
    }
    shape = (_PLANES, tiles, outputs)
    products = builder.launch(MatMul(), tensor, shape=shape, operands=operands)
    return builder.launch(
        ToPixels(height, width),
        tensor,
        shape=(images * height * width, outputs),
        operands={"x": Operand.of(products, shape)},
    )
