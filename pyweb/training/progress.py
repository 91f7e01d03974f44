"""Shows the progress of `fit`: as a curve in a notebook, and as a bar in a terminal."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pyweb._waiting import IN_BROWSER

_WIDTH, _HEIGHT, _MOST_POINTS = 480, 140, 240


def curve(losses: Sequence[float], total: int | None) -> str:
    """Returns HTML with the losses so far. Each point is the mean of some steps."""
    size = -(-len(losses) // _MOST_POINTS) or 1
    groups = (
        [x for x in losses[i : i + size] if math.isfinite(x)] for i in range(0, len(losses), size)
    )
    means = [(i * size, sum(x) / len(x)) for i, x in enumerate(groups) if x]
    if not means:
        return "Compiling…"
    low, high = min(0, *(y for _, y in means)), max(y for _, y in means)
    last = max((total or len(losses)) - 1, 1)
    points = " ".join(
        f"{_WIDTH * step / last:.1f},{_HEIGHT * (high - y) / (high - low or 1):.1f}"
        for step, y in means
    )
    return (
        f"<div>Step {len(losses)}{f' of {total}' if total else ''}:"
        f" the loss is {losses[-1]:.4g}.</div>"
        f'<svg viewBox="-48 -8 {_WIDTH + 56} {_HEIGHT + 16}" width="{_WIDTH + 56}" font-size="12">'
        f'<path d="M0 0V{_HEIGHT}H{_WIDTH}" fill="none" stroke="gray"/>'
        f'<g text-anchor="end" fill="currentColor"><text x="-6" y="4">{high:.3g}</text>'
        f'<text x="-6" y="{_HEIGHT + 4}">{low:.3g}</text></g>'
        f'<polyline points="{points}" fill="none" stroke="#1f5fd6" stroke-width="2"/></svg>'
    )


@contextmanager
def showing(title: str, total: int | None) -> Iterator[Callable[[Sequence[float]], object]]:
    """Shows a line of text, and yields a function that takes all losses so far."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell and hasattr(shell, "kernel"):
        display = sys.modules["IPython.display"]
        print(title)
        shown = display.display(display.HTML(curve([], total)), display_id=True)
        yield lambda losses: shown.update(display.HTML(curve(losses, total)))
    elif IN_BROWSER:
        print(title)
        yield lambda losses: print(f"Step {len(losses)}: the loss is {losses[-1]:.4g}.")
    else:
        from tqdm import tqdm

        with tqdm(total=total, unit=" steps", disable=None) as bar:
            if not bar.disable:
                bar.write(title, file=sys.stderr)

            def show(losses: Sequence[float]) -> None:
                bar.set_postfix(loss=losses[-1], refresh=False)
                bar.update(len(losses) - bar.n)

            yield show
