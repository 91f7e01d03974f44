"""Chooses a step's variant, by its shape and the adapter.

A comparison of a dynamic size here records a guard, and so costs a plan. There are few.
"""

from collections.abc import Callable

from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.formulas import quad, register
from pyweb.kernels.products import product
from pyweb.kernels.rows import rows
from pyweb.kernels.step import Step
from pyweb.kernels.windows import per_channel
from pyweb.tensor.dims import ceil_div


def choose(step: Step, preferences: Preferences) -> Choice:
    return _RULES[step.kernel](step, preferences)


def _by_adapter(step: Step, preferences: Preferences) -> tuple[str, str]:
    if step.kernel in preferences.forced:
        return preferences.forced[step.kernel], "forced"
    if preferences.software:
        return "registers", "software adapter"
    return "tiled", "hardware adapter"


def _pointwise(step: Step, preferences: Preferences) -> Choice:
    (size,) = step.shape
    reason = "no kernel before it can take this work on"
    return Choice("flat", reason, "pointwise", ceil_div(size, 4 * 64), {}, {"N": size})


def _transpose(step: Step, preferences: Preferences) -> Choice:
    variant, reason = _by_adapter(step, preferences)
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
    )


def _attention(step: Step, preferences: Preferences) -> Choice:
    variant, reason = _by_adapter(step, preferences)
    batches, heads, queries, width = step.shape
    *_, keys, depth = step.operands["k"].shape
    depth, width = int(depth), int(width)
    if variant == "tiled":
        team, each = 64, 1
    else:
        team, each = 8, 2 if depth + width <= 128 else 1
    tiles = ceil_div(queries, team * each)
    return Choice(
        variant,
        f"{reason}; {team * each} queries a workgroup",
        f"attention/{variant}",
        batches * heads * tiles,
        step.attributes | {"team": team, "each": each, "D": depth, "E": width},
        {"batches": batches, "heads": heads, "queries": queries, "keys": keys, "tiles": tiles},
    )


def _bisection(step: Step, preferences: Preferences) -> Choice:
    count, length = step.shape
    keys = step.operands["keys"]
    constants = {"T": register(keys.expr.dtype), "descending": step.attributes.get("descending")}
    sizes = {"M": count, "N": length, "width": step.attributes.get("width", keys.shape[1])}
    reason = "an invocation bisects for one element"
    return Choice("direct", reason, step.kernel, ceil_div(count * length, 64), constants, sizes)


_RULES: dict[str, Callable[[Step, Preferences], Choice]] = {
    "pointwise": _pointwise,
    "transpose": _transpose,
    "attention": _attention,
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
