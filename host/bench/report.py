"""Formats a benchmark's outcomes as tables."""

from collections.abc import Sequence

from ..text import printable, table
from .outcome import Outcome

_TITLES = {"pyweb": "pyweb", "peer": "ort WebGPU", "cpu": "ort CPU"}


def report(outcomes: Sequence[Outcome]) -> str:
    """Returns a table of times, a table of any other figures, and a line for each problem."""
    runners = ["pyweb", "peer", "cpu"] if "cpu" in outcomes[0].timings else ["pyweb", "peer"]
    titles = [_TITLES[runner] for runner in runners]
    time_rows, figure_rows, problems = [], [], []
    for outcome in outcomes:
        times = [str(outcome.timings.get(runner, "-")) for runner in runners]
        ratio = f"{outcome.ratio:.2f}×" if outcome.ratio else "-"
        error = f"{outcome.errors['pyweb']:.0e}" if "pyweb" in outcome.errors else "-"
        time_rows.append([outcome.name, *times, ratio, error])
        for heading, figures in outcome.figures.items():
            cells = [f"{figures[runner]:.2f}" if runner in figures else "-" for runner in runners]
            figure_rows.append([f"{outcome.name}: {heading}", *cells])
        for runner, problem in outcome.problems.items():
            problems.append(printable(f"{outcome.name}: {_TITLES[runner]} {problem}"))
    tables = [_right_aligned(time_rows, [*titles, "ratio", "error"])]
    if figure_rows:
        tables.append(_right_aligned(figure_rows, titles))
    return "\n\n".join([*tables, *problems])


def _right_aligned(rows: list[list[str]], headers: list[str]) -> str:
    return table(rows, ["", *headers], colalign=["left", *["right"] * len(headers)])
