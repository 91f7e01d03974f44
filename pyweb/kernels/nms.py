"""The kernel of non-maximum suppression: keeps each candidate that no kept one rules out."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import ceil_div
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True)
class Greedy(Kernel):
    name = "nms"
    lanes = 1

    def choose(self, step: Step, target: Target) -> Choice:
        rows, length = step.shape
        return Choice(
            variant="serial",
            reason="each choice depends on the earlier ones",
            template="nms",
            workgroups=ceil_div(rows, 64),
            sizes={"N": int(length)},
            uniforms={"M": rows},
        )


def lower(builder: Builder, tensor: Tensor, op: p.Greedy) -> Operand:
    candidates, rules_out = map(builder.buffer_of, tensor.inputs)
    operands = {"candidates": candidates, "rules_out": rules_out}
    return result_of(
        tensor, builder.launch(Greedy(), tensor, shape=tensor.shape, operands=operands)
    )
