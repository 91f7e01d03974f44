"""Variants of attention."""

from pyweb.ir.dims import ceil_div, same
from pyweb.kernels.choice import Choice, Preferences
from pyweb.kernels.step import Step

_FEW_QUERIES = 2
_TILINGS = ("tiled 32 1", "tiled 64 1", "tiled 128 1", "registers 8 1", "registers 8 2")
_SPLITS = ("split 8 1", "split 64 1", "split 128 1", "split 256 1")


def attention(step: Step, preferences: Preferences) -> Choice:
    """A tiling has the invocations of a workgroup, and the queries for each."""
    batches, heads, queries, width = step.shape
    *_, keys, depth = step.operands["k"].shape
    depth, width = int(depth), int(width)
    variant, reason = "registers" if preferences.software else "tiled", preferences.adapter
    if step.kernel in preferences.forced:
        variant, reason = preferences.forced[step.kernel], "forced"
    elif not same(queries, keys) and queries <= _FEW_QUERIES:
        variant, reason = "split", f"at most {_FEW_QUERIES} queries"
    default = {
        "tiled": "tiled 64 1",
        "registers": f"registers 8 {2 if depth + width <= 128 else 1}",
        "split": f"split {8 if preferences.software else 128} 1",
    }[variant]
    others = _SPLITS if variant == "split" else _TILINGS
    variant, (team, each), reason, tunable = preferences.settle(step, default, reason, others)
    height = 1 if variant == "split" else team * each
    tiles = ceil_div(queries, height)
    return Choice(
        variant,
        f"{reason}; " + (f"{team} keys at a time" if height == 1 else f"{height} queries a tile"),
        f"attention/{variant}",
        batches * heads * tiles,
        step.attributes | {"team": team, "each": each, "D": depth, "E": width},
        {"batches": batches, "heads": heads, "queries": queries, "keys": keys, "tiles": tiles},
        tunable=tunable,
    )
