"""The kernel of `primitives.LinearRecurrence`. Each pass takes one step, for all of the state."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels import walking
from pyweb.kernels.builder import Builder
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True)
class LinearRecurrence(Kernel):
    name = "linear_recurrence"
    lanes = 1

    def choose(self, step: Step, target: Target) -> Choice:
        steps, batch, rows, _, size = step.operands["factors"].shape
        workgroup_size, quads = 8 if target.software else 64, ceil_div(size, 4)
        return Choice(
            variant="stepwise",
            reason="each step needs all of the one before",
            template="linear_recurrence",
            workgroups=ceil_div(batch * quads, workgroup_size),
            passes=steps + 1,
            constants={"gates": int(rows) - 2, "workgroup_size": workgroup_size},
            sizes={"H": size, "quads": quads},
            uniforms={"batch": batch},
        )

    def operations(self, step: Step) -> Size:
        steps, batch, rows, _, size = step.operands["factors"].shape
        return 2 * prod((steps, batch, size)) * ((rows - 2) * size + 2 * rows)


def lower(builder: Builder, tensor: Tensor, op: p.LinearRecurrence) -> Operand:
    names = ("first", "added", "factors", "weights")
    operands = {name: builder.buffer_of(x) for name, x in zip(names, tensor.inputs, strict=False)}
    return walking.launch(
        builder, LinearRecurrence(), tensor, shape=tensor.shape, operands=operands
    )
