"""A user's WGSL as a kernel. Its operands are flat and dense, and so is its output."""

from dataclasses import dataclass

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, ceil_div
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.codegen.formulas import literal, register
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step, UserCode
from pyweb.kernels.core.target import Target


@dataclass(frozen=True, eq=False)
class Custom(Kernel):
    name = "custom"
    lanes = 1

    op: p.Custom
    shapes: tuple[Shape, ...]  # of the output, then of the inputs

    def choose(self, step: Step, target: Target) -> Choice:
        (count,) = step.shape
        axes = [size for shape in self.shapes for size in shape]
        return Choice(
            variant="own",
            reason=f"the WGSL of {self.op.name}",
            template="custom",
            workgroups=ceil_div(count, 64),
            constants={
                "attributes": tuple((name, _literal(x)) for name, x in self.op.constants),
                "types": tuple(register(x.expr.dtype) for x in step.operands.values()),
                "ranks": tuple(map(len, self.shapes)),
            },
            uniforms={f"size{index}": size for index, size in enumerate(axes)} | {"N": count},
            user_code=UserCode(self.op.name, self.op.source),
        )


def _literal(number: int | float) -> str:
    dtype = dtypes.FLOAT32 if isinstance(number, float) else dtypes.INT32
    return literal(dtype.encode(number).tobytes(), dtype)


def lower(builder: Builder, tensor: Tensor, op: p.Custom) -> Operand:
    operands = {
        f"operand{index}": builder.dense(builder.operand(x)).group(range(x.rank))
        for index, x in enumerate(tensor.inputs)
    }
    kernel = Custom(op, shapes=tuple(x.shape for x in (tensor, *tensor.inputs)))
    return result_of(
        tensor, builder.launch(kernel, tensor, shape=(tensor.size,), operands=operands)
    )
