"""The HTML table that a notebook shows for a session."""

from collections.abc import Iterable
from html import escape


def _row(label: str, *cells: object) -> str:
    rest = "".join(f'<td style="text-align:left">{escape(str(cell))}</td>' for cell in cells)
    return f'<tr><th style="text-align:left">{escape(label)}</th>{rest}</tr>'


def table(title: str, rows: Iterable[tuple[str, object, object]]) -> str:
    body = "".join(_row(*row) for row in rows)
    return f"<div><b>{escape(title)}</b><table>{body}</table></div>"
