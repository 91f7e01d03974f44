"""Every entry of a release's tuning file is still honoured."""

import json
import re

import pytest
from pyweb.host.cli import main

import pyweb
from tests.released.releases import releases_with

RELEASES = releases_with("tuning.json")
ADAPTER = "ADAPTER"  # the name under which `write.py` stores the entries


def read(release, name):
    return json.loads((release / name).read_bytes())


def all_cases():
    for release in RELEASES:
        for case in read(release, "tuning-cases.json"):
            yield pytest.param(release, case, id=f"{release.name} {case['model']} {case['flags']}")


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_entry_has_a_case(release):
    keys = {key for case in read(release, "tuning-cases.json") for key in case["keys"]}
    assert keys == read(release, "tuning.json")["adapters"][ADAPTER].keys()


@pytest.mark.parametrize(("release", "case"), list(all_cases()))
def test_each_entry_chooses_its_variant(release, case, tmp_path, capsys):
    content, path = read(release, "tuning.json"), tmp_path / "tuning.json"
    tilings = content["adapters"][ADAPTER]

    def tuned_kernels(keys):
        """Returns the kernels that `pyweb explain` calls tuned, given only these entries."""
        adapters = {pyweb.Device().name: {key: tilings[key] for key in keys}}
        path.write_text(json.dumps(content | {"adapters": adapters}), "utf-8")
        model = str(release / "models" / case["model"])
        assert main(["explain", model, *case["flags"].split(), "--tuning", str(path)]) == 0
        return set(re.findall(r"^ *\d+ +(\w+/\w+) .*\btuned\b", capsys.readouterr().out, re.M))

    # A key starts with its kernel, and a tiling with its variant.
    expected = {key: f"{key.split()[0]}/{tilings[key].split()[0]}" for key in case["keys"]}
    for key, kernel in expected.items():
        assert tuned_kernels([key]) == {kernel}, key
    assert tuned_kernels(tilings) == set(expected.values())
