"""The kernel of RoiAlign: reduces bilinear samples over cells, each with its own sample grid."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import ceil_div
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True)
class SampleCells(Kernel):
    name = "roi_align"

    function: str

    def choose(self, step: Step, target: Target) -> Choice:
        count, channels = step.shape
        _, height, width, _ = step.operands["images"].shape
        quads = ceil_div(channels, 4)
        return Choice(
            variant="direct",
            reason="an invocation samples one cell, for four channels",
            template="roi_align",
            workgroups=ceil_div(count * quads, 64),
            constants={"function": self.function},
            sizes={"quads": quads},
            uniforms={"M": count, "H": height, "W": width},
        )


def lower(builder: Builder, tensor: Tensor, op: p.SampleCells) -> Operand:
    images, cells, grids = (builder.dense(builder.operand(x)) for x in tensor.inputs)
    operands = {"images": images, "cells": cells, "grids": grids}
    storage = builder.launch(
        SampleCells(op.function), tensor, shape=tensor.shape, operands=operands
    )
    return result_of(tensor, storage)
