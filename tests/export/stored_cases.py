"""Exports that are written or damaged by hand. Both executors must do the same with each."""

import gzip
import json
import shutil

from pyweb.export.files import _hashed
from pyweb.plan.stored import FORMAT, VERSION, sealed, to_json
from tests.released.test_exports import FOLDER

N = ["symbol", 0]
EDITED = "ModelError: .*damaged, or has been edited"


def _plan(*lines, guards=(), stage="sizes", exit="return"):
    """Returns a plan that gives its last register. Register 0 is the length of its input."""
    lines = [*lines, ["constant", 1]]
    result = {"array": 1, "type": "int64", "shape": [len(lines) - 1], "elements": [len(lines) - 2]}
    return {
        "features": [],
        "adapter": None,
        "isUsual": True,
        "name": "main",
        "inputs": [["x", {"array": 0, "type": "float32", "rank": 1, "onHost": True}]],
        "pinned": [],
        "symbols": [[0, False, 0]],
        "lines": lines,
        "guards": guards,
        "stages": [{"kind": stage, **result}],
        "exit": {"kind": exit, "outputs": [1], "read": 1, "state": []},
        "live": [],
        "passedOn": [],
    }


def _giving(number, *, from_size=0, required=True):
    lines = N, ["sum", [-from_size], [1, 0]], ["constant", number]
    return _plan(*lines, guards=[[1, "nonnegative", required]])


def _written(*plans, step=1, edit=lambda text: text):
    def write(folder):
        folder.mkdir()
        data = gzip.compress(to_json({"programs": [], "plans": plans}))
        file = _hashed(lambda name, data: (folder / name).write_bytes(data), data, stem="plans")
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "inputs": [{"name": "x", "type": "float32", "shape": ["n"], "containers": []}],
            "outputs": [{"name": "y", "type": "int64", "shape": [1], "containers": []}],
            "producer": 'ü\x7f\n"\U0001f600\ud800',
            "metadata": {"b": "", "1": ""},
            "ranges": [{"name": "n", "min": step, "max": 99, "step": step, "places": [["x", 0]]}],
            "fixed": [],
            "entry": "main",
            "decoder": None,
            "plans": {"hardware": file, "software": file},
            "shards": [],
        }
        (folder / "model.json").write_text(edit(to_json(sealed(manifest)).decode()))

    return write


def _version_1(change):
    def write(folder):
        path = shutil.copytree(FOLDER, folder) / "model.json"
        change(manifest := json.loads(path.read_text()))
        path.write_text(json.dumps(manifest))

    return write


def _shorten_a_part(manifest):
    manifest["shards"][0]["parts"][0][2] -= 4


def _edited(old, new):
    return _written(_giving(1), edit=lambda text: text.replace(old, new))


# Each is run on seven elements, and has a pattern for its result or its error.
CASES = {
    "a quotient rounds down": (_written(_plan(N, ["constant", -2], ["div", 0, 1])), "-4$"),
    "integers are exact": (_written(_plan(N, ["sum", [str(2**60)], [3, 0, 0]])), f"{2**60 + 147}$"),
    "a division by zero is no plan": (
        _written(_plan(N, ["constant", 0], ["div", 0, 1]), _giving(5)),
        "5$",
    ),
    "a required guard decides": (_written(_giving(1, from_size=8), _giving(2)), "2$"),
    "the best plan is taken": (_written(_giving(1, from_size=8, required=False), _giving(2)), "2$"),
    "a slower plan serves": (_written(_giving(1, from_size=8, required=False)), "1$"),
    "no plan": (_written(_giving(1, from_size=8)), "InputError: .*no plan.*n from 1 to 99"),
    "a multiple": (_written(_giving(1), step=4), "InputError: .*is 7, .*in multiples of 4"),
    "an unknown stage": (_written(_plan(N, stage="later")), "ModelError: .*unknown kind 'later'"),
    "an unknown exit": (_written(_plan(N, exit="later")), "ModelError: .*unknown kind 'later'"),
    "other spacing": (
        _written(_giving(1), edit=lambda text: json.dumps(json.loads(text), indent=2)),
        "1$",
    ),
    "a changed number": (_edited("99", "98"), EDITED),
    "a missing field": (_edited('"ranges"', '"other"'), EDITED),
    "a missing hash": (_edited('[],"sha256"', '[],"other"'), EDITED),
    "a cut manifest": (_written(edit=lambda text: text[:-9]), "ModelError: .*no export"),
    "a changed part of version 1": (_version_1(_shorten_a_part), EDITED),
    "a missing field of version 1": (_version_1(lambda x: x.pop("entry")), EDITED),
}
