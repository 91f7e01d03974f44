"""A product with quantized weights whose rows are rounded to int8 first, where a model permits it.

One kernel rounds the rows in blocks of 32, and another multiplies four codes an instruction.
"""

from dataclasses import dataclass

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, prod
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder
from pyweb.kernels.core.expr import Operand, Storage
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import FULL, Target
from pyweb.kernels.core.tiling import is_tuned
from pyweb.kernels.products import typical_rows

_BLOCK = 32
_TILES = ((64, 64), (32, 32), (16, 32))
_WORDS = 12  # per rounded block: eight of codes, and a quad for its scale


@dataclass(frozen=True)
class RoundRows(Kernel):
    """Quantizes `x` [M, K] to words [M, blocks × 12], ordered to match weights of `bits` bits."""

    name = "round"

    bits: int

    def choose(self, step: Step, target: Target) -> Choice:
        rows, depth = step.operands["x"].shape
        return Choice(
            variant="int8",
            reason="the model's accuracy_level permits it",
            template="matmul/round",
            workgroups=ceil_div(rows * (depth // _BLOCK), 64),
            constants=vars(self),
            sizes={"M": rows, "blocks": depth // _BLOCK},
        )


@dataclass(frozen=True, kw_only=True)
class Int8MatMul(Kernel):
    """Multiplies rounded rows `a` by `b`, with its `scales` and any `zeros`, into [1, M, N]."""

    name = "matmul"

    bits: int
    blocks_a_scale: int

    def choose(self, step: Step, target: Target) -> Choice:
        _, rows, columns = step.shape

        def tile_for(count: int) -> tuple[int, int]:
            for height, width in _TILES:
                tiles = -(-count // height) * -(-int(columns) // width)
                if tiles >= FULL and height <= max(count, 32):
                    break
            return height, width

        height, width = tile_for(typical_rows(rows, lambda a, b: tile_for(a) != tile_for(b)))
        column_tiles = ceil_div(columns, width)
        blocks = step.operands["a"].shape[1] // _WORDS
        return Choice(
            variant="int8",
            reason=f"the model's accuracy_level permits it; {height}×{width} outputs a workgroup",
            template="matmul/int8",
            workgroups=ceil_div(rows, height) * column_tiles,
            constants={**vars(self), "rows_per_thread": height // 8, "lanes": width // 4},
            sizes={"M": rows, "N": columns, "blocks": blocks, "column_tiles": column_tiles},
            features=("dot4",),
            is_approximate=True,
        )

    def operations(self, step: Step) -> Size:
        return 2 * prod(step.shape) * (step.operands["a"].shape[1] // _WORDS * _BLOCK)


def suits(step: Step, weights: p.Dequantize, target: Target) -> bool:
    """Returns whether a product can use the int8 kernel.

    Its codes minus their zeros must fit in int8.
    """
    zeros = step.operands.get("zeros")
    has_whole_zeros = zeros is None or (weights.format.bits == 4 and zeros.expr.dtype.is_integer)
    return (
        weights.permits_int8
        and weights.format.bits >= 4
        and weights.format.block >= _BLOCK
        and has_whole_zeros
        and "dot4" in target.features
        and not (target.software or "matmul" in target.forced or is_tuned(step, target))
        and "gain" not in step.operands
        and not at_most_for_speed(step.shape[1], 4)
    )


def launch(builder: Builder, tensor: Tensor, step: Step, weights: p.Dequantize) -> Storage:
    """Adds the two steps that replace a product's step, and returns their result."""
    rows = step.operands["a"].group([0, 1], [2])
    shape = (rows.shape[0], rows.shape[1] // _BLOCK * _WORDS)
    words = builder.launch(
        RoundRows(weights.format.bits),
        tensor,
        shape=shape,
        operands={"x": rows},
        dtype=dtypes.UINT32,
    )
    kernel = Int8MatMul(bits=weights.format.bits, blocks_a_scale=weights.format.block // _BLOCK)
    operands = {**step.operands, "a": Operand.of(words, shape)}
    return builder.launch(kernel, tensor, shape=step.shape, operands=operands)
