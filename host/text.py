"""Formats text and tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

SOFTWARE_NOTICE = (
    "This is a software adapter. It proves results and compares kernels, but is no way to deploy:"
    " onnxruntime's CPU provider is faster on the same cores."
)


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], **options: Any) -> str:
    """Formats rows as a table of printable text. `options` go to `tabulate`."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, headers, disable_numparse=True, **options)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Returns a number with its noun, as in "1 plan" and "2 plans"."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
