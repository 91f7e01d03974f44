"""MatMul: `a` [batches, M, K] by `b` [batches, K, N].

A constant `b` is packed in panels. A quantized one has words of codes along K, with the operands
`scales` and `zeros`. For a few rows the kernel can also normalize them, with a `gain`, and multiply
them by a second matrix `up_b` that gates the first product.
"""

import dataclasses
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, prod, same
from pyweb.ir.dtypes import FLOAT16
from pyweb.ir.quantized import Format
from pyweb.ir.tensor import Tensor
from pyweb.kernels import int8_product, matrix_units
from pyweb.kernels.builder import Builder, Fused, result_of, step_for
from pyweb.kernels.core.expr import Declined, Operand, Storage
from pyweb.kernels.core.layout import varies
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import MatrixUnit, Target
from pyweb.kernels.products import Product, general_variant, product_choice, product_tiling
from pyweb.kernels.rows import Reduce

FEW_ROWS = 2  # up to this many, a product is bound by reading its weights


@dataclass(frozen=True, eq=False)
class Projection(Fused):
    """A product with constant weights, into which the compiler may have fused a norm and a gate.

    Its inputs are the rows and the weights. With `epsilon`, the rows are first brought to unit mean
    square and multiplied by a third input. A fourth is a second matrix: the result is then the
    Swish of the first product times the second.
    """

    epsilon: float | None = None


@dataclass(frozen=True, kw_only=True)
class MatMul(Kernel):
    name = "matmul"
    variants = ("tiled", "gemv", "registers")

    bits: int | None = None  # of each code, if `b` is quantized
    block: int | None = None  # rows of `b` that share a scale
    format: Format | None = None  # the whole format, if `b` is quantized
    experts: int = 0  # how many `b` holds, if the operand `chosen` picks one for each row
    epsilon: float | None = None  # of the norm, if it applies one
    permits_float16: bool = False  # whether a quantized `b` lets `a` be rounded

    def choose(self, step: Step, target: Target) -> Choice:
        _, rows, depth = step.operands["a"].shape
        variant, reason = self._variant(step, target, rows)
        product = Product(rows=rows, depth=depth, run=depth, constants=vars(self), sizes={})
        if variant == "tiled" and (unit := self.matrix_unit(step, target)):
            return matrix_units.matrix_choice(step, target, unit, product)
        chunk = self.format.chunk if self.format else 4
        chosen = product_tiling(step, target, product, variant=variant, reason=reason, chunk=chunk)
        choice = product_choice(step, target, chosen, product)
        if self.experts:  # the batch is that of the rows, and not that of `b`
            batches = step.shape[0]
            workgroups = batches * choice.sizes["column_tiles"]
            sizes = {**choice.sizes, "batches": batches}
            choice = dataclasses.replace(choice, workgroups=workgroups, sizes=sizes)
        if self.bits and choice.variant == "gemv" and chosen[0].workgroup_y > 1:
            constants = {**choice.constants, "chunks": int(depth) // chunk}
            return dataclasses.replace(choice, template="matmul/gemv_codes", constants=constants)
        return choice

    def matrix_unit(self, step: Step, target: Target) -> MatrixUnit | None:
        """Returns the matrix unit that a product of many rows would use, or None."""
        may_round = self.permits_float16 or step.operands["b"].expr.dtype is FLOAT16
        return matrix_units.unit_for(self.name, target) if may_round else None

    def _variant(self, step: Step, target: Target, rows: Size) -> tuple[str, str]:
        if self.epsilon is not None:
            return "gemv", "it applies a norm"
        if self.experts:
            return "gemv", "each row has its own expert"
        most = (FEW_ROWS if self.bits else 0) if target.software else 4
        if self.name not in target.forced and at_most_for_speed(rows, most):
            return "gemv", f"at most {most} rows"
        return general_variant(step, target)

    def operations(self, step: Step) -> Size:
        matrices = 2 if "up_b" in step.operands else 1
        return 2 * prod(step.shape) * step.operands["a"].shape[2] * matrices


def lower(builder: Builder, tensor: Tensor, op: p.MatMul | Projection) -> Operand:
    left, right, *fused = tensor.inputs
    *batch, rows, columns = tensor.shape
    depth = right.shape[-2]
    leading, m, n = range(len(batch)), len(batch), len(batch) + 1
    a = builder.buffer_of(left).expand((*batch, rows, depth))
    extras = {"gain": builder.buffer_of(fused[0])} if fused else {}
    for up in fused[1:]:
        extras |= {f"up_{name}": x for name, x in packed_operands(builder, up).items()}
    if right.is_constant and all(same(size, 1) for size in right.shape[:-2]):
        extras |= packed_operands(builder, right)
        b = extras.pop("b")
    else:
        b = builder.buffer_of(right).expand((*batch, depth, columns)).group(leading, [m], [n])
    assert b.expr.layout
    if varies(b.expr.layout.axes[0]):
        a = a.group(leading, [m], [n])
    else:  # one matrix for the whole batch, whose rows then fill the same tiles
        a, b = a.group([], [*leading, m], [n]), b.narrow(0, 0, 1)
    if not extras and (total := _split_k(builder, tensor, a, b)):
        return result_of(tensor, total)
    quantized = right.op if isinstance(right.op, p.Dequantize) else None
    kernel = _kernel_for(right, epsilon=op.epsilon if isinstance(op, Projection) else None)
    operands = {"a": a, "b": b} | extras
    step = step_for(kernel, tensor, shape=(*a.shape[:2], columns), operands=operands)
    has_unit = kernel.matrix_unit(step, builder.target)
    if quantized and not has_unit and int8_product.suits(step, quantized, builder.target):
        return result_of(tensor, int8_product.launch(builder, tensor, step, quantized))
    return result_of(tensor, builder.add(step))


def lower_experts(builder: Builder, tensor: Tensor, op: p.ExpertMatMul) -> Operand:
    """Launches a batch of one-row products, each with the matrix that `chosen` selects."""
    x, matrices, chosen = tensor.inputs
    rows, columns = tensor.shape
    experts = int(matrices.shape[1]) // int(columns)
    operands = {"a": builder.buffer_of(x).group([0], [], [1])}
    operands |= packed_operands(builder, matrices, count=experts)
    operands["chosen"] = builder.buffer_of(chosen).group([0], [])
    kernel = dataclasses.replace(_kernel_for(matrices, epsilon=None), experts=experts)
    return result_of(
        tensor, builder.launch(kernel, tensor, shape=(rows, 1, columns), operands=operands)
    )


def _kernel_for(matrix: Tensor, *, epsilon: float | None) -> MatMul:
    quantized = matrix.op if isinstance(matrix.op, p.Dequantize) else None
    return MatMul(
        bits=quantized.format.bits if quantized else None,
        block=quantized.format.block if quantized else None,
        format=quantized.format if quantized else None,
        permits_float16=bool(quantized and quantized.permits_float16),
        epsilon=epsilon,
    )


def packed_operands(builder: Builder, matrix: Tensor, *, count: int = 1) -> dict[str, Operand]:
    """Returns a constant matrix as the operand `b`, with `scales` and `zeros` if it has them.

    The columns are split into a batch of `count` matrices.
    """
    parts = matrix.inputs if isinstance(matrix.op, p.Dequantize) else [matrix]
    if count == 1:
        batches = [x.reshape(1, *x.shape[-2:]) for x in parts]
    else:
        batches = [x.reshape(x.shape[0], count, x.shape[1] // count).move(1, 0) for x in parts]
    return dict(zip(["b", "scales", "zeros"], map(builder.weights.packed, batches), strict=False))


def _split_k(builder: Builder, tensor: Tensor, a: Operand, b: Operand) -> Storage | None:
    """Computes parts of a long K as a batch of products, and sums them, if that fills the GPU."""
    (batches, rows, depth), columns = a.shape, b.shape[2]
    parts = (
        _split_k_parts(rows, depth, columns)
        if same(batches, 1) and not builder.target.software
        else 1
    )
    if parts == 1:
        return None
    try:
        a = a.reshape((rows, parts, depth // parts)).permute((1, 0, 2))
        b = b.reshape((parts, depth // parts, columns))
    except Declined:
        return None
    partial = builder.launch(
        MatMul(), tensor, shape=(parts, rows, columns), operands={"a": a, "b": b}
    )
    terms = Operand.of(partial, (parts, rows * columns)).permute((1, 0))
    return builder.launch(Reduce("add"), tensor, shape=(rows * columns,), operands={"x": terms})


def _split_k_parts(rows: Size, depth: Size, columns: Size) -> int:
    if not isinstance(depth, int) or not isinstance(columns, int) or depth < 1024 or columns > 1024:
        return 1
    if at_most_for_speed(rows, 4) or not at_most_for_speed(rows, 64):
        return 1
    return next((parts for parts in (8, 4, 2) if depth % (parts * 64) == 0), 1)
