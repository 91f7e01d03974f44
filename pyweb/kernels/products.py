"""Variants of MatMul and Conv. Both multiply rows of `a` by a matrix `b` [batch, K, N]."""

from collections.abc import Hashable

from pyweb.ir.dims import Size, ceil_div, divides
from pyweb.ir.dtypes import FLOAT16
from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.formulas import register
from pyweb.kernels.step import Step
from pyweb.kernels.windows import window_parameters

FEW_ROWS = 2  # for which a product is all in reading its weights
_SIMD = 8  # invocations that a software adapter runs as one vector
# Invocations across and down, and the rows for each. Those of "gemv" go down K, and share one row.
_TILED = ("tiled 8 8 2", "tiled 8 8 4", "tiled 8 16 4", "tiled 16 8 8", "tiled 16 16 8")
_REGISTERS = tuple(f"registers 8 1 {each}" for each in (8, 16, 24, 32, 48))
_GEMV = tuple(f"gemv 8 {down} 1" for down in (1, 8, 16, 32))


def product(step: Step, preferences: Preferences) -> Choice:
    a, b = step.operands["a"], step.operands["b"]
    batches, depth, columns = b.shape
    constants: dict[str, Hashable] = {"bits": None, "epsilon": None}
    if step.kernel == "conv":
        rows, run = step.shape[0], step.attributes["channels"]
        window, sizes = window_parameters(step)
        constants, sizes = constants | window, sizes | {"C": run}
    else:
        _, rows, depth = a.shape
        run, sizes = depth, {}  # the elements of `a` that lie along its last axis
        constants |= step.attributes
    default, reason = _tiling(step, rows, columns, preferences)
    others = _GEMV if default.startswith("gemv") else _TILED + _REGISTERS
    variant, (across, down, each), reason, tunable = preferences.settle(
        step, default, reason, others
    )
    height, width = 1 if variant == "gemv" else down * each, across * 4
    row_tiles, column_tiles = ceil_div(rows, height), ceil_div(columns, width)
    constants |= {"ragged": not divides(4, run), "T": register(a.expr.dtype)}
    constants |= {"across": across, "down": down, "each": each}
    sizes |= {"batches": batches, "M": rows, "N": columns, "K": depth}
    sizes |= {"row_tiles": row_tiles, "column_tiles": column_tiles}
    halves = variant == "tiled" and a.expr.dtype is b.expr.dtype is FLOAT16
    return Choice(
        variant,
        f"{reason}; {height}×{width} outputs a workgroup",
        f"{step.kernel}/{variant}",
        batches * row_tiles * column_tiles,
        constants,
        sizes,
        {},
        tunable,
        tuple({"f16"} & preferences.features) if halves else (),
        shared=preferences.software and variant == "registers",
    )


def _tiling(step: Step, rows: Size, columns: Size, preferences: Preferences) -> tuple[str, str]:
    variant, reason = "registers" if preferences.software else "tiled", preferences.adapter
    if step.attributes.get("epsilon") is not None:
        variant, reason = "gemv", "it applies a norm"
    elif step.kernel in preferences.forced:
        variant, reason = preferences.forced[step.kernel], "forced"
    elif step.kernel == "matmul":
        most = 4 if not preferences.software else FEW_ROWS if "bits" in step.attributes else 0
        if rows <= most:
            variant, reason = "gemv", f"at most {most} rows"
    if variant == "gemv":
        sizes = _SIMD, 1 if preferences.software else 32, 1
    else:
        sizes = (_tile if variant == "tiled" else _registers)(rows, columns)
    return " ".join([variant, *map(str, sizes)]), reason


def stretches(rows: Size, depth: Size, columns: Size, preferences: Preferences) -> int:
    """Into how many to cut K, so that a product of few tiles still fills a GPU."""
    if preferences.software or not isinstance(depth, int) or not isinstance(columns, int):
        return 1
    if depth < 1024 or columns > 1024 or rows <= 4 or rows > 64:
        return 1
    return next(parts for parts in (8, 4, 2, 1) if parts == 1 or depth % (parts * 64) == 0)


def _tile(rows: Size, columns: Size) -> tuple[int, int, int]:
    """Large tiles must still fill a GPU."""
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
