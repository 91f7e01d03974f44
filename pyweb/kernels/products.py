"""Variants of MatMul and Conv. Both multiply rows of `a` by a matrix `b` [batch, K, N]."""

from collections.abc import Hashable

from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.formulas import register
from pyweb.kernels.step import Step
from pyweb.kernels.windows import window_parameters
from pyweb.tensor.dims import Size, ceil_div, divides

_SIMD = 8  # invocations that a software adapter runs as one vector


def product(step: Step, preferences: Preferences) -> Choice:
    batches, depth, columns = step.operands["b"].shape
    rows = step.shape[1 if step.kernel == "matmul" else 0]
    constants: dict[str, Hashable] = {}
    sizes = {"batches": batches, "M": rows, "N": columns, "K": depth}
    run = depth  # of the elements of `a` that lie along its last axis
    if step.kernel == "conv":
        constants, window = window_parameters(step)
        run = step.attributes["channels"]
        sizes |= window | {"C": run}
    constants |= {"ragged": not divides(4, run), "T": register(step.operands["b"].expr.dtype)}

    variant, reason = _variant(step.kernel, rows, preferences)
    if variant == "gemv":
        height, width = 1, 32
    else:
        across, down, each = (_tile if variant == "tiled" else _registers)(rows, columns)
        constants |= {"across": across, "down": down, "each": each}
        height, width = down * each, across * 4
    row_tiles, column_tiles = ceil_div(rows, height), ceil_div(columns, width)
    sizes |= {"row_tiles": row_tiles, "column_tiles": column_tiles}
    reason += f"; {height}×{width} outputs a workgroup"
    workgroups = batches * row_tiles * column_tiles
    return Choice(variant, reason, f"{step.kernel}/{variant}", workgroups, constants, sizes)


def _variant(kernel: str, rows: Size, preferences: Preferences) -> tuple[str, str]:
    if kernel in preferences.forced:
        return preferences.forced[kernel], "forced"
    if preferences.software:
        return "registers", "software adapter"
    if kernel == "matmul" and rows <= 4:
        return "gemv", "at most 4 rows"
    return "tiled", "hardware adapter"


def _tile(rows: Size, columns: Size) -> tuple[int, int, int]:
    """Invocations across and down, and rows for each. Large tiles must still fill a GPU."""
    if isinstance(rows, int) and isinstance(columns, int):
        large = rows * columns >= 2**19 and min(rows, columns) >= 64
    else:
        large = isinstance(columns, int) and columns >= 64 and rows >= 2048
    return (16, 8, 8) if large else (8, 8, 4)


def _registers(rows: Size, columns: Size) -> tuple[int, int, int]:
    """With all lanes across, they share each element of `a`, and it is loaded once for all."""
    across = _SIMD
    while isinstance(columns, int) and across > 1 and columns <= across * 2:
        across //= 2
    if across < _SIMD:
        return across, _SIMD // across, 8
    if isinstance(rows, int):
        return across, 1, -(-rows // -(-rows // 32))
    return across, 1, 4 if rows <= 8 else 32
