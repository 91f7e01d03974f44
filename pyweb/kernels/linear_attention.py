"""The kernel of `primitives.LinearAttention`, which loops over the tokens.

An invocation owns one column of one head's state. In the variant "registers" it holds the column
for a whole pass. In "memory" it updates it in the output, which suits keys of any width.
"""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div, prod, same
from pyweb.ir.tensor import Tensor
from pyweb.kernels import walking
from pyweb.kernels.builder import Builder
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import forced_or

_MOST_REGISTERS = 128


@dataclass(frozen=True)
class LinearAttention(Kernel):
    name = "linear_attention"
    variants = ("registers", "memory")
    lanes = 1

    op: p.LinearAttention

    def choose(self, step: Step, target: Target) -> Choice:
        batch, steps, heads, *widths = step.operands["q"].shape
        (queries, depth), width = map(int, widths), step.shape[1]
        if depth > _MOST_REGISTERS:
            variant, reason = "memory", f"keys are wider than {_MOST_REGISTERS}"
        else:
            variant, reason = forced_or(step, target, "registers", "a column fits in registers")
        workgroup_size = 8 if target.software else 32
        tiles = ceil_div(width, workgroup_size)
        # Unrolled loops are counted too, which bounds the time of a pass.
        steps_a_pass = walking.steps_a_pass((queries + 3) * (-(-depth // 4) + 2))
        decay = step.operands.get("decay")
        return Choice(
            variant=variant,
            reason=f"{reason}; {steps_a_pass} tokens a pass",
            template="linear_attention",
            workgroups=batch * heads * tiles,
            passes=ceil_div(steps, steps_a_pass),
            constants={
                "in_registers": variant == "registers",
                "scale": float(self.op.scale),
                "keeps_history": self.op.keeps_history,
                "decays_by_key": decay is not None and not same(decay.shape[3], 1),
                "K": depth,
                "queries": queries,
                "workgroup_size": workgroup_size,
                "steps_a_pass": steps_a_pass,
            },
            sizes={"heads": heads, "V": width, "tiles": tiles},
            uniforms={"steps": steps, "batch": batch},
        )

    def operations(self, step: Step) -> Size:
        *_, queries, depth = step.operands["q"].shape
        an_element = 2 * (1 + queries + self.op.corrects) + self.op.decays
        return prod(step.operands["v"].shape) * depth * an_element


def lower(builder: Builder, tensor: Tensor, op: p.LinearAttention) -> Operand:
    """Launches the kernel.

    Inputs that every column reads are stored, and the others are inlined.
    """
    q, k, v, past, *gates = tensor.inputs
    operands = {
        "q": builder.buffer_of(q),
        "k": builder.buffer_of(k),
        "v": builder.inlined(v, passes=1).group([0], [1], [2], [3], []),
        "past": builder.inlined(past, passes=1).permute([0, 1, 3, 2]),
    }
    if op.decays:
        by_head = same(gates[0].shape[3], 1)
        operands["decay"] = (
            builder.inlined(gates[0], passes=1) if by_head else builder.buffer_of(gates[0])
        )
    if op.corrects:
        operands["rate"] = builder.inlined(gates[-1], passes=1)
    kernel = LinearAttention(op)
    return walking.launch(builder, kernel, tensor, shape=tensor.shape, operands=operands)
