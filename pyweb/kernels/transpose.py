"""A copy in tiles, for an expression whose contiguous axis is not that of its output.

The operand `x` is [batches, N, M], and the output [batches, M, N].
"""

from dataclasses import dataclass

from pyweb.ir.dims import ceil_div, divides, prod, same
from pyweb.kernels.codegen.formulas import quad, register
from pyweb.kernels.core.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import Tiling, forced_or, spelled_sizes, tuned_or

_TILE = 32
_SHORTEST_AXIS = 4  # a transpose of a shorter one is left to the pointwise kernel


@dataclass(frozen=True)
class Transpose(Kernel):
    name = "transpose"
    variants = ("tiled", "registers")

    def choose(self, step: Step, target: Target) -> Choice:
        family = "registers" if target.software else "tiled"
        variant, reason = forced_or(step, target, family, target.family_reason)
        tiling, reason, tunable = tuned_or(
            step, target, Tiling(variant), reason=reason, candidates=map(Tiling, self.variants)
        )
        batches, height, width = step.shape
        row_tiles, column_tiles = ceil_div(height, _TILE), ceil_div(width, _TILE)
        dtype = step.operands["x"].expr.dtype
        return Choice(
            variant=tiling.variant,
            reason=f"{reason}; the axes merge to [{', '.join(spelled_sizes(step.shape))}]",
            template=f"transpose/{tiling.variant}",
            workgroups=batches * row_tiles * column_tiles,
            constants={"T": register(dtype), "Quad": quad(dtype)},
            sizes={
                "batches": batches,
                "M": height,
                "N": width,
                "row_tiles": row_tiles,
                "column_tiles": column_tiles,
            },
            tunable=tunable,
        )


def transposing_step(flat: Operand, output: Storage) -> Step | None:
    """Returns the step that stores a flat operand, or None if it needs no transpose."""
    load = flat.main_load
    modes = load.layout.modes if load and load.layout and not load.picks else ()
    index = next((i for i, mode in enumerate(modes[:-1]) if same(mode.stride, 1)), None)
    if index is None or same(modes[-1].stride, 0):
        return None
    sizes = [mode.size for mode in modes]
    shape = (prod(sizes[:index]), sizes[index], prod(sizes[index + 1 :]))
    if any(isinstance(size, int) and size < _SHORTEST_AXIS for size in shape[1:]):
        return None
    if output.dtype.bits < 32 and not divides(4, shape[2]):
        return None
    try:
        x = flat.reshape(shape).permute((0, 2, 1))
    except Declined:
        return None
    return Step(
        kernel=Transpose(),
        shape=shape,
        order=(0, 1, 2),
        operands={"x": x},
        epilogue=Expr("result", output.dtype),
        output=output,
        origins=flat.origins,
    )
