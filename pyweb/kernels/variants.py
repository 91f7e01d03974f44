"""Chooses a step's variant, by its shape and the adapter.

A comparison of a dynamic size here records a guard, and so costs a plan. There are few.
"""

from collections.abc import Callable

from pyweb.ir.dims import ceil_div
from pyweb.kernels.attention import attention
from pyweb.kernels.choice import VARIANTS, Choice, Preferences
from pyweb.kernels.custom import custom
from pyweb.kernels.formulas import quad, register
from pyweb.kernels.products import product
from pyweb.kernels.rows import rows
from pyweb.kernels.step import Step
from pyweb.kernels.windows import per_channel


def choose(step: Step, preferences: Preferences) -> Choice:
    return _RULES[step.kernel](step, preferences)


def _pointwise(step: Step, preferences: Preferences) -> Choice:
    """It gains nothing from knowing its length, and is shared more without."""
    (size,) = step.shape
    reason = "no kernel before it can take this work on"
    return Choice("flat", reason, "pointwise", ceil_div(size, 4 * 64), {}, {}, {"N": size})


def _transpose(step: Step, preferences: Preferences) -> Choice:
    default, reason = "registers" if preferences.software else "tiled", preferences.adapter
    if step.kernel in preferences.forced:
        default, reason = preferences.forced[step.kernel], "forced"
    variant, _, reason, tunable = preferences.settle(step, default, reason, VARIANTS[step.kernel])
    batches, height, width = step.shape
    row_tiles, column_tiles = ceil_div(height, 32), ceil_div(width, 32)
    dtype = step.operands["x"].expr.dtype
    return Choice(
        variant,
        f"{reason}; the axes merge to {list(step.shape)}",
        f"transpose/{variant}",
        batches * row_tiles * column_tiles,
        {"T": register(dtype), "Quad": quad(dtype)},
        {"batches": batches, "M": height, "N": width}
        | {"row_tiles": row_tiles, "column_tiles": column_tiles},
        tunable=tunable,
    )


def _update(step: Step, preferences: Preferences) -> Choice:
    batches, heads, rows, width = step.operands["x"].shape
    quads = ceil_div(width, 4)
    sizes = {"batches": batches, "heads": heads, "M": rows, "quads": quads}
    workgroups = ceil_div(batches * heads * rows * quads, 64)
    reason = "the cache is written in place"
    return Choice("direct", reason, "update", workgroups, {}, sizes, {"capacity": step.shape[2]})


def _bisection(step: Step, preferences: Preferences) -> Choice:
    count, length = step.shape
    keys = step.operands["keys"]
    constants = {"T": register(keys.expr.dtype), "descending": step.attributes.get("descending")}
    sizes = {"M": count, "N": length, "width": step.attributes.get("width", keys.shape[1])}
    reason = "an invocation bisects for one element"
    return Choice("direct", reason, step.kernel, ceil_div(count * length, 64), constants, {}, sizes)


_RULES: dict[str, Callable[[Step, Preferences], Choice]] = {
    "pointwise": _pointwise,
    "transpose": _transpose,
    "attention": attention,
    "update": _update,
    "custom": custom,
    "matmul": product,
    "conv": product,
    "depthwise": per_channel,
    "pool": per_channel,
    "merge": _bisection,
    "search": _bisection,
    "reduce": rows,
    "normalize": rows,
    "softmax": rows,
}
