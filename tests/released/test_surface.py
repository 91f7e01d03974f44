"""No released name, parameter or flag goes away, and none is added by accident."""

from pathlib import Path

import pytest

from tests.released.releases import releases_with
from tests.released.surface import public_surface

RELEASES = releases_with("surface.txt")
UNRELEASED = Path(__file__).with_name("unreleased.txt")
# Each of these has changed, and has its upgrade step in CHANGELOG.md.
WITHDRAWN = {"$ pyweb generate --repetition-penalty: one value, default 1.0"}


def lines_of(path):
    lines = path.read_text("utf-8").splitlines()
    return {line for line in lines if line and not line.startswith("#")}


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_all_that_was_released_is_still_there(release):
    missing = lines_of(release / "surface.txt") - set(public_surface()) - WITHDRAWN
    assert not missing, "These were released, and must stay:\n" + "\n".join(sorted(missing))


def test_all_that_is_new_is_listed():
    released = set().union(*(lines_of(release / "surface.txt") for release in RELEASES))
    new, listed = set(public_surface()) - released, lines_of(UNRELEASED)
    assert new == listed, f"{UNRELEASED.name} should list exactly:\n" + "\n".join(sorted(new))
