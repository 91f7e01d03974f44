"""How the fine-tuning notebook reads a spreadsheet. test_notebooks.py does it in the browser."""

import csv
import io
import runpy

import pytest

from tests.installing import ROOT

read_lines = runpy.run_path(ROOT / "web/notebooks/spreadsheet.py")["read_lines"]
LINES = [
    ("électricité", "La prise ne marche plus, depuis hier"),
    ("électricité", "J'ai payé 40 € de trop"),
    ("éclairage", 'Il dit "trop sombre" à l\'étage'),
    ("éclairage", "Le néon clignote; c'est pénible,\nsurtout le soir"),
]
LAYOUTS = {
    "bare": LINES,
    "a header": [("Étiquette", "Texte"), *LINES],
    "a title": [("Demandes de 2025", ""), ("", ""), ("label", "text"), *LINES],
    "empty rows": [*LINES[:2], ("", ""), (), *LINES[2:], ("", "")],
    "empty columns": [("", label, text, "") for label, text in LINES],
    "texts first": [("text", "label"), *(line[::-1] for line in LINES)],
    "stray capitals and spaces": [*LINES[:3], (" Éclairage ", LINES[3][1])],
}


def saved(rows, delimiter=",", encoding="utf-8"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode(encoding)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_of_saving_gives_the_same_lines(tmp_path, layout):
    for delimiter in ",;\t":
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
            (tmp_path / "lines.csv").write_bytes(saved(LAYOUTS[layout], delimiter, encoding))
            assert read_lines(tmp_path / "lines.csv") == LINES, (delimiter, encoding)


def test_a_typed_file_need_not_quote_its_commas(tmp_path):
    (tmp_path / "lines.csv").write_text("a,one, two\na,three\nb,four\nb,five, six, seven\n")
    wanted = [("a", "one, two"), ("a", "three"), ("b", "four"), ("b", "five, six, seven")]
    assert read_lines(tmp_path / "lines.csv") == wanted


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(LINES, delimiter="|"), "two labels or more"),
        (b"", "two labels or more"),
        (saved([(str(number), *line) for number, line in enumerate(LINES)]), "has 3 columns"),
        (saved([*LINES, ("", "no label")]), "row 5 of .* has only 'no label'"),
        (saved([("счёт", "Мне дважды выставили счёт")] * 4, ";", "cp1251"), "CSV UTF-8"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "lines.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_lines(tmp_path / "lines.csv")
