"""Python's executor on the cases that `tests/browser/test_stored_cases.py` gives the other."""

import re

import pytest

import pyweb
from tests.export.stored_cases import CASES
from tests.graphs import noise, session_of


@pytest.mark.parametrize("name", CASES)
def test_a_case(name, tmp_path):
    write, wanted = CASES[name]
    write(tmp_path / "case")
    try:
        got = str(session_of(tmp_path / "case/model.json").run(None, {"x": noise(7)})[0].item())
    except pyweb.Error as error:
        got = f"{type(error).__name__}: {error}"
    assert re.match(wanted, got)
