"""Outcomes as tables."""

from collections.abc import Sequence

from ..text import printable, table
from .outcome import Outcome

_NAMES = {"pyweb": "pyweb", "peer": "ort WebGPU", "cpu": "ort CPU"}


def _aligned(rows: list[list[object]], headers: list[str]) -> str:
    return table(rows, ["", *headers], colalign=["left", *["right"] * len(headers)])


def report(outcomes: Sequence[Outcome]) -> str:
    runners = [x for x in _NAMES if x != "cpu" or "cpu" in outcomes[0].timings]
    rows: list[list[object]] = [
        [
            x.name,
            *(x.timings.get(runner, "-") for runner in runners),
            f"{x.ratio:.2f}×" if x.ratio else "-",
            f"{x.errors['pyweb']:.0e}" if "pyweb" in x.errors else "-",
        ]
        for x in outcomes
    ]
    parts = [_aligned(rows, [*map(_NAMES.__getitem__, runners), "ratio", "error"])]
    rows = [
        [f"{x.name}: {heading}", *(f"{by[r]:.2f}" if r in by else "-" for r in runners)]
        for x in outcomes
        for heading, by in x.figures.items()
    ]
    if rows:
        parts.append(_aligned(rows, [_NAMES[runner] for runner in runners]))
    parts += [
        printable(f"{x.name}: {_NAMES[runner]} {problem}")
        for x in outcomes
        for runner, problem in x.problems.items()
    ]
    return "\n\n".join(parts)
