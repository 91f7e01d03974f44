"""The kernel of `primitives.Scan`. Its number of passes is a size, so it serves every length."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div, count_reached, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels import walking
from pyweb.kernels.builder import Builder
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target

# How many elements an invocation scans; powers of two. Hardware waits longest for a chain of loads,
# and a software adapter for each further pass.
_RUN_ON_HARDWARE, _RUN_IN_SOFTWARE = 16, 64


@dataclass(frozen=True)
class Scan(Kernel):
    name = "scan"
    lanes = 1

    function: str

    def choose(self, step: Step, target: Target) -> Choice:
        outer, length, inner = step.shape
        run = _RUN_IN_SOFTWARE if target.software else _RUN_ON_HARDWARE
        top = count_reached(length, first=run + 1, ratio=run)
        return Choice(
            variant="levels",
            reason=f"an invocation scans a run of {run}",
            template="scan",
            workgroups=ceil_div(outer * ceil_div(length, run) * inner, 64),
            passes=2 * top + 1,
            constants={"function": self.function, "T": register(step.output.dtype), "run": run},
            sizes={"inner": inner},
            uniforms={"outer": outer, "N": length, "top": top},
        )

    def operations(self, step: Step) -> Size:
        return prod(step.shape)


def lower(builder: Builder, tensor: Tensor, op: p.Scan) -> Operand:
    x, *keys = tensor.inputs
    axes = range(op.axis), [op.axis], range(op.axis + 1, x.rank)
    operands = {"x": builder.inlined(x, passes=1).group(*axes)}
    if keys:
        operands["keys"] = builder.buffer_of(keys[0]).group([], [0])
    shape = operands["x"].shape
    return walking.launch(builder, Scan(op.function), tensor, shape=shape, operands=operands)
