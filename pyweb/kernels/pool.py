"""Pooling: reduces each window of an image `a` by "add" or "max", into [pixels, channels]."""

import math
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.window import channels_last, image_of, per_channel_choice


@dataclass(frozen=True, eq=False)
class Pool(Kernel):
    name = "pool"

    window: p.Window
    function: str

    def choose(self, step: Step, target: Target) -> Choice:
        return per_channel_choice(
            step, target, self.window, template="pool", function=self.function
        )

    def operations(self, step: Step) -> Size:
        return prod(step.shape) * math.prod(self.window.kernel)


def lower(builder: Builder, tensor: Tensor, op: p.Pool) -> Operand:
    channels = tensor.shape[1]
    storage = builder.launch(
        Pool(op.window, op.function),
        tensor,
        shape=(tensor.size // channels, channels),
        operands={"a": image_of(builder, tensor.inputs[0], contiguous_channels=False)},
    )
    return result_of(tensor, storage, channels_last(tensor.rank))
