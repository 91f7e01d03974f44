"""Writes rows `x` [batches, heads, M, N] into a cache in place, at each batch's `starts`."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, ceil_div, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, origins_of
from pyweb.kernels.core.expr import Expr, Operand, Storage
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target


@dataclass(frozen=True, eq=False)
class UpdateInPlace(p.Primitive):
    """`primitives.Update` that overwrites its cache: an input that nothing else reads."""


def can_write_in_place(cache: Tensor) -> bool:
    """Returns whether each invocation would own whole words of the cache."""
    return cache.dtype.bits == 32 or (cache.dtype.bits < 32 and cache.shape[3] % 4 == 0)


@dataclass(frozen=True)
class Update(Kernel):
    name = "update"

    def choose(self, step: Step, target: Target) -> Choice:
        batches, heads, rows, width = step.operands["x"].shape
        quads = ceil_div(width, 4)
        return Choice(
            variant="direct",
            reason="the cache is written in place",
            template="update",
            workgroups=ceil_div(batches * heads * rows * quads, 64),
            sizes={"batches": batches, "heads": heads, "M": rows, "quads": quads},
            uniforms={"capacity": step.shape[2]},
        )

    def elements_written(self, step: Step) -> Size:
        return prod(step.operands["x"].shape)


def lower(builder: Builder, tensor: Tensor, op: UpdateInPlace) -> Operand:
    cache, new, first = tensor.inputs
    starts = builder.operand(first).expand(tensor.shape[:1]).group([0], [])
    rows, starts = builder.fitted([builder.inlined(new, passes=1), starts])
    output = Storage(tensor.dtype, tensor.size, overwrites=builder.operand(cache).expr.storage)
    step = Step(
        kernel=Update(),
        shape=tensor.shape,
        order=(0, 1, 2, 3),
        operands={"x": rows, "starts": starts},
        epilogue=Expr("result", tensor.dtype),
        output=output,
        origins=origins_of(tensor) | rows.origins,
    )
    builder.steps.append(step)
    return Operand.of(output, tensor.shape)
