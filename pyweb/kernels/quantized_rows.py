"""The kernel that gathers rows of a quantized table, such as a token's embedding."""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import ceil_div
from pyweb.ir.quantized import Format
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.matmul import packed_operands


@dataclass(frozen=True, eq=False)
class QuantizedRows(p.Primitive):
    """Gathers columns of a `Dequantize` [K, N] by int32 [M], as [M, K].

    The indices are in range.
    """


@dataclass(frozen=True)
class Widen(Kernel):
    name = "gather"

    format: Format

    def choose(self, step: Step, target: Target) -> Choice:
        rows, depth = step.shape
        return Choice(
            variant="quantized",
            reason="only the gathered rows are widened",
            template="quantized_rows",
            workgroups=ceil_div(rows * (depth // 4), 64),
            constants={"format": self.format, "bits": self.format.bits, "block": self.format.block},
            sizes={"quads": depth // 4},
            uniforms={"M": rows},
        )


def lower(builder: Builder, tensor: Tensor, op: QuantizedRows) -> Operand:
    matrix, index = tensor.inputs
    assert isinstance(matrix.op, p.Dequantize)
    column = builder.inlined(index, passes=1).group([0], [])
    if len(column.expr.storages) > 2:
        column = builder.direct(column)
    operands = {"index": column} | packed_operands(builder, matrix)
    storage = builder.launch(Widen(matrix.op.format), tensor, shape=tensor.shape, operands=operands)
    return result_of(tensor, storage)
