"""Formats a benchmark's outcomes as tables."""

from collections.abc import Sequence

from ..text import printable, table
from .outcome import Outcome

_TITLES = {"pyweb": "pyweb", "export": "its export", "peer": "", "cpu": "ort CPU"}
_TARGET_SLOWDOWN, _TARGET_MILLISECONDS = 60, 50  # a stepwise case must meet one of them


def report(outcomes: Sequence[Outcome]) -> str:
    """Returns a table of times, a table of any other figures, and a line for each problem."""
    runners = [
        x for x in _TITLES if x in ("pyweb", "peer") or any(x in y.timings for y in outcomes)
    ]
    titles = [_TITLES[runner] or outcomes[0].peer for runner in runners]
    time_rows, figure_rows = [], []
    for outcome in outcomes:
        times = [str(outcome.timings.get(runner, "-")) for runner in runners]
        ratio = f"{outcome.ratio:.2f}×" if outcome.ratio else "-"
        error = f"{outcome.errors['pyweb']:.0e}" if "pyweb" in outcome.errors else "-"
        time_rows.append([outcome.name, *times, ratio, error])
        for heading, figures in outcome.figures.items():
            cells = [f"{figures[runner]:.2f}" if runner in figures else "-" for runner in runners]
            figure_rows.append([f"{outcome.name}: {heading}", *cells])
    tables = [_right_aligned(time_rows, [*titles, "ratio", "error"])]
    if figure_rows:
        tables.append(_right_aligned(figure_rows, titles))
    return "\n\n".join([*tables, *_problems(outcomes)])


def stepwise_report(outcomes: Sequence[Outcome]) -> str:
    """Returns a table of times beside the CPU provider's, and a line for each problem."""
    rows = []
    for outcome in outcomes:
        ours, theirs = (outcome.timings.get(runner) for runner in ("pyweb", "cpu"))
        if ours and theirs and (slowdown := outcome.slowdown):
            is_met = slowdown <= _TARGET_SLOWDOWN or ours.median < _TARGET_MILLISECONDS
            verdict, error = "met" if is_met else "missed", f"{outcome.errors['pyweb']:.0e}"
            times = [str(ours), f"{theirs.median:.3f}"]
            rows.append([outcome.name, *times, f"{slowdown:.1f}×", verdict, error])
        else:
            rows.append([outcome.name, *"-----"])
    target = (
        f"The target is at most {_TARGET_SLOWDOWN} times as long as the CPU provider,"
        f" or under {_TARGET_MILLISECONDS} ms."
    )
    headers = ["pyweb", "ort CPU, 1 thread", "as long", "target", "error"]
    return "\n\n".join([_right_aligned(rows, headers), target, *_problems(outcomes)])


def _problems(outcomes: Sequence[Outcome]) -> list[str]:
    return [
        printable(f"{outcome.name}: {_TITLES[runner] or outcome.peer} {problem}")
        for outcome in outcomes
        for runner, problem in outcome.problems.items()
    ]


def _right_aligned(rows: list[list[str]], headers: list[str]) -> str:
    return table(rows, ["", *headers], colalign=["left", *["right"] * len(headers)])
