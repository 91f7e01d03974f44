"""Describes what a trainer trains, and what it leaves frozen."""

import math
import re
from collections.abc import Mapping

Shapes = Mapping[str, tuple[int, ...]]

_MOST_LINES = 40


def _total(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def headline(trained: Shapes, frozen: Shapes) -> str:
    share = _total(trained) / max(_total(trained) + _total(frozen), 1)
    return (
        f"Trains {_total(trained):,} parameters in {len(trained):,} tensors ({share:.1%}),"
        f" and leaves {_total(frozen):,} in {len(frozen):,} frozen."
    )


def summary(trained: Shapes, frozen: Shapes) -> str:
    """Lists the trained weights. Those of repeated layers share a line."""
    groups: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for name, shape in trained.items():
        groups.setdefault((re.sub(r"\b\d+\b", "*", name), shape), []).append(name)
    lines = [
        f"  {names[0]} {list(shape)}"
        if len(names) == 1
        else f"  {pattern} {list(shape)} × {len(names)}"
        for (pattern, shape), names in groups.items()
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["  and more: see trainer.trained"]
    return "\n".join([headline(trained, frozen), *lines])
