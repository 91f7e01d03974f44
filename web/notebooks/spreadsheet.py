"""Reads labelled lines for fine-tuning.ipynb, from a CSV file as a spreadsheet saves it."""

import csv
import io
import unicodedata
from collections import Counter
from pathlib import Path

import charset_normalizer

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # of Excel and LibreOffice, in Western languages


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Returns the label and the text of each row. The file has these two columns, in any order."""
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    if decoded is None:
        raise ValueError(
            f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".'
        )
    rows = _two_columns(unicodedata.normalize("NFC", str(decoded)), path)
    whole = [row for row in rows.values() if all(row)]
    if len({text for _, text in whole}) < len({label for label, _ in whole}):
        rows = {number: (label, text) for number, (text, label) in rows.items()}
    spellings = Counter(label for label, _ in rows.values()).most_common()
    usual = {label.casefold(): label for label, _ in reversed(spellings)}
    rows = {number: (usual[label.casefold()], text) for number, (label, text) in rows.items()}

    # A title or a header differs from the lines below it in that its "label" is used only once.
    uses = Counter(label for label, text in rows.values() if label and text)
    if sum(count > 1 for count in uses.values()) < 2:
        raise ValueError(
            f"{path} needs two labels or more that each have several lines."
            f" Its labels seem to be {list(uses)[:5]}."
        )
    first = next(number for number, (label, _) in rows.items() if uses[label] > 1)
    lines = []
    for number, (label, text) in rows.items():
        if number < first:
            print(f"Row {number} is left out, as a title or a header: {label} {text}")
        elif label and text:
            lines.append((label, text))
        else:
            raise ValueError(
                f"row {number} of {path} has only {label or text!r}. Fill or delete it."
            )
    return lines


def _two_columns(content: str, path: Path) -> dict[int, tuple[str, str]]:
    """Returns the rows that are not empty, by their numbers."""
    # csv.Sniffer goes wrong on prose, with its commas and quotes. The reader itself does not.
    tables = {x: list(csv.reader(io.StringIO(content, newline=""), delimiter=x)) for x in ";\t,"}
    delimiter = max(tables, key=lambda x: sum(len(row) > 1 for row in tables[x]))
    table = tables[delimiter]
    rows = {number: row for number, row in enumerate(table, 1) if "".join(row).strip()}
    used = sorted({column for row in rows.values() for column, x in enumerate(row) if x.strip()})
    if len(used) > 2 and all(len(row) > used[2] for row in rows.values() if len(row) > 1):
        raise ValueError(f"{path} has {len(used)} columns. Keep only the labels and the texts.")
    start = min(used, default=0)

    def cells(row: list[str]) -> tuple[str, str]:
        filled = [row[column] for column in used if start < column < len(row)]
        return "".join(row[start : start + 1]).strip(), delimiter.join(filled).strip()

    return {number: cells(row) for number, row in rows.items()}
