"""Products on a GPU's matrix units, which multiply float16 and sum in float32.

They are used where the model's types permit that rounding of the activations: its weights are
float16, or are quantized in a format that says so. The shaders keep large and tiny activations
from leaving float16's range.
"""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, divides
from pyweb.ir.dtypes import FLOAT16
from pyweb.ir.float16 import as_stored
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import walk
from pyweb.kernels.builder import Fused
from pyweb.kernels.core.step import Choice, Step
from pyweb.kernels.core.target import FULL, MatrixUnit, Target
from pyweb.kernels.core.tiling import Tiling, tuned_or
from pyweb.kernels.products import Product, typical_rows

_BAND = 16  # the shaders divide their tiles into squares of this size
_TEAMS = 4  # subgroups that share a tile


@dataclass(frozen=True)
class MatrixTiling(Tiling):
    """A workgroup's tile of outputs, and its `chunk` of K, which `slices` subgroups divide."""

    height: int
    width: int
    chunk: int
    slices: int = 1


# From the largest to the smallest.
_TILINGS = (
    MatrixTiling("matrix", 128, 64, chunk=32),
    MatrixTiling("matrix", 64, 64, chunk=32),
    MatrixTiling("matrix", 32, 64, chunk=64),
    MatrixTiling("matrix", 32, 32, chunk=64),
    MatrixTiling("matrix", 16, 32, chunk=64, slices=2),
    MatrixTiling("matrix", 16, 16, chunk=128, slices=4),
)


def unit_for(kernel: str, target: Target) -> MatrixUnit | None:
    """Returns the best matrix unit that a kernel can use, unless another variant is forced."""
    if target.software or kernel in target.forced:
        return None
    units = [
        x
        for x in target.matrix_units
        if (x.factor, x.result) == ("f16", "f32")
        and all(_BAND % size == 0 for size in (x.m, x.n, x.k))
        and x.subgroup <= 64
    ]
    return max(units, key=lambda x: (x.m * x.n * x.k, x.m, -x.subgroup), default=None)


def carries_float16_rounding(x: Tensor) -> bool:
    """Returns whether a tensor derives from float16, or from a product that may use float16.

    Rounding it to float16 again then adds no larger error than it may already have.
    """
    sources = walk([x], stop=lambda y: y.is_constant or isinstance(y.op, p.MatMul | Fused | p.Conv))
    return any(map(_is_rounded, sources))


def _is_rounded(x: Tensor) -> bool:
    if x.is_constant or not isinstance(x.op, p.MatMul | Fused | p.Conv):
        return x.dtype is FLOAT16 and not x.is_constant
    weights = x.inputs[1]
    if isinstance(weights.op, p.Dequantize):
        return weights.op.permits_float16
    return weights.is_constant and as_stored(weights).dtype is FLOAT16


def unit_constants(unit: MatrixUnit) -> dict[str, int]:
    """Returns what `parts/matrix_units.wgsl` needs."""
    return {"m": unit.m, "n": unit.n, "k": unit.k, "threads": _TEAMS * max(unit.subgroup, 32)}


def unit_features(unit: MatrixUnit) -> tuple[str, ...]:
    return "f16", "subgroups", unit.feature


def matrix_choice(step: Step, target: Target, unit: MatrixUnit, product: Product) -> Choice:
    """Returns the choice for a MatMul or a Conv."""
    a, b = step.operands["a"], step.operands["b"]
    batches, _, columns = b.shape
    tiling, reason, tunable = tuned_or(
        step,
        target,
        _filling(batches, product.rows, depth=product.depth, columns=columns),
        reason="the weights permit float16",
        candidates=_TILINGS,
    )
    scales_a, scales_b = (x.expr.dtype is not FLOAT16 for x in (a, b))
    return product.in_tiles(
        step,
        tiling.height,
        tiling.width,
        variant=tiling.variant,
        reason=f"{reason}; {tiling.height}×{tiling.width} outputs a workgroup",
        constants={
            **tiling.tile_sizes,
            **unit_constants(unit),
            "has_whole_chunks": divides(tiling.chunk, product.depth),
            "scales_a": scales_a,
            "scales_b": scales_b,
        },
        tunable=tunable,
        features=unit_features(unit),
        is_approximate=scales_a or scales_b,
    )


def _filling(batches: Size, rows: Size, *, depth: Size, columns: Size) -> MatrixTiling:
    """Returns the largest tile that gives enough workgroups to fill a GPU, or else the smallest."""
    if not (isinstance(batches, int) and isinstance(depth, int) and isinstance(columns, int)):
        return _TILINGS[3]
    fitting = [x for x in _TILINGS if x.width < 2 * max(columns, 32) and x.chunk <= max(depth, 64)]

    def tiling_for(count: int) -> MatrixTiling:
        for x in fitting:
            tiles = batches * -(-count // x.height) * -(-columns // x.width)
            if tiles >= FULL and x.height < 2 * count:
                return x
        return fitting[-1]

    return tiling_for(typical_rows(rows, lambda a, b: tiling_for(a) != tiling_for(b)))
