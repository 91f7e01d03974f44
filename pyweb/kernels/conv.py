"""Conv of an image `a` with filters `b` [groups, taps × channels in, channels out].

A dense or grouped Conv is a product whose rows are windows. One whose window is a single pixel is
a MatMul, and one with a single input channel in each group has the depthwise kernel.
"""

import math
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, prod, same
from pyweb.ir.dtypes import FLOAT16
from pyweb.ir.tensor import Tensor
from pyweb.kernels import matrix_units
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.matmul import MatMul
from pyweb.kernels.products import Product, general_variant, product_choice, product_tiling
from pyweb.kernels.window import channels_last, image_of, per_channel_choice, window_variables

_FEW_CHANNELS = 8  # fewer, as in a photograph, are read without a transpose


@dataclass(frozen=True, eq=False)
class Conv(Kernel):
    """Computes [pixels, groups, channels out], from `channels` input channels in each group."""

    name = "conv"
    variants = ("tiled", "registers")

    window: p.Window
    channels: Size

    def choose(self, step: Step, target: Target) -> Choice:
        constants, sizes = window_variables(step, self.window)
        b = step.operands["b"]
        product = Product(
            rows=step.shape[0],
            depth=b.shape[1],
            run=self.channels,
            constants=constants | {"bits": None},
            sizes=sizes | {"C": self.channels},
        )
        if b.expr.dtype is FLOAT16 and (unit := matrix_units.unit_for(self.name, target)):
            return matrix_units.matrix_choice(step, target, unit, product)
        variant, reason = general_variant(step, target)
        chosen = product_tiling(step, target, product, variant=variant, reason=reason)
        return product_choice(step, target, chosen, product)

    def operations(self, step: Step) -> Size:
        return 2 * prod(step.shape) * step.operands["b"].shape[1]


@dataclass(frozen=True, eq=False)
class Depthwise(Kernel):
    """Computes [pixels, channels], with filters [1, taps, channels]."""

    name = "depthwise"

    window: p.Window

    def choose(self, step: Step, target: Target) -> Choice:
        return per_channel_choice(step, target, self.window, template="conv/depthwise")

    def operations(self, step: Step) -> Size:
        return 2 * prod(step.shape) * math.prod(self.window.kernel)


def lower(builder: Builder, tensor: Tensor, op: p.Conv) -> Operand:
    x, w = tensor.inputs
    outputs, channels = w.shape[:2]
    pixels = tensor.size // outputs
    is_depthwise = op.groups > 1 and same(channels, 1)
    has_few = isinstance(channels, int) and channels < _FEW_CHANNELS
    a = image_of(builder, x, contiguous_channels=is_depthwise or not has_few)
    b = _filters(builder, w, groups=1 if is_depthwise else op.groups, panels=not is_depthwise)
    kernel: Kernel
    shape: Shape
    if is_depthwise:
        a = _with_channels_repeated(a, outputs // op.groups)
        kernel, shape = Depthwise(op.window), (pixels, outputs)
    elif op.groups == math.prod(op.window.kernel) == 1 and not op.window.is_padded:
        for axis, stride in enumerate(op.window.strides, 1):
            if stride > 1:
                a = builder.narrowed(a, axis, 0, count=tensor.shape[1 + axis], step=stride)
        a = a.group([], range(x.rank - 1), [x.rank - 1])
        kernel, shape = MatMul(), (1, pixels, outputs)
    else:
        kernel, shape = Conv(op.window, channels), (pixels, op.groups, outputs // op.groups)
    storage = builder.launch(kernel, tensor, shape=shape, operands={"a": a, "b": b})
    return result_of(tensor, storage, channels_last(x.rank))


def _with_channels_repeated(image: Operand, times: Size) -> Operand:
    """Returns a view that repeats each channel once for every output channel that it feeds."""
    rank = len(image.shape)
    axes = [[axis] for axis in range(rank)]
    repeated = image.group(*axes, []).expand((*image.shape, times))
    return repeated.group(*axes[:-1], [rank - 1, rank])


def _filters(builder: Builder, w: Tensor, *, groups: int, panels: bool) -> Operand:
    """Returns weights [outputs, channels, window] as the operand `b`."""
    outputs, channels, *kernel = w.shape
    taps = math.prod(map(int, kernel))
    split = (groups, outputs // groups, channels, taps)
    if not w.is_constant:
        filters = builder.viewed(builder.operand(w), lambda x: x.reshape(split))
        return builder.dense(filters.group([0], [3, 2], [1]))
    matrices = w.reshape(*split).permute(0, 3, 2, 1)
    matrices = matrices.reshape(groups, taps * channels, outputs // groups)
    return builder.weights.packed(matrices, panels=panels)
