"""Python's executor and JavaScript's do the same with each export that is written by hand."""

import copy
import json
import re
import shutil

import numpy as np
import pytest

import pyweb
from tests.export.by_hand import write_export
from tests.export.stored_cases import CASES
from tests.graphs import session_of
from tests.released.test_exports import FOLDER

EDITED = "ModelError: .* is no export that pyweb can read: it is damaged, or has been edited"

RUN = """async ([path, runs]) => {
    const each = (value, convert) =>
        Array.isArray(value) ? value.map((x) => each(x, convert)) : value && convert(value);
    const toTensor = ({ type, shape, elements }) =>
        new pyweb.Tensor(type, type === "bool" ? elements.map(Number) : elements, shape);
    const toJson = ({ type, dims, data }) =>
        ({ type, shape: dims, elements: Array.from(data, String) });
    const outcomes = [];
    let session;
    for (const feeds of runs) {
        try {
            session ??= await pyweb.InferenceSession.create(path);
            for (const name in feeds) feeds[name] = each(feeds[name], toTensor);
            outcomes.push(each(Object.values(await session.run(feeds)), toJson));
        } catch (error) {
            outcomes.push(`${error}`);
        }
    }
    await session?.release();
    return outcomes;
}"""


def to_json(value):
    """Returns arrays with their elements as text, which JavaScript reads and writes alike."""
    if not isinstance(value, np.ndarray):
        return value and list(map(to_json, value))
    elements = [str(int(x) if x == int(x) else x) for x in value.ravel().tolist()]
    return {"type": value.dtype.name, "shape": list(value.shape), "elements": elements}


def in_python(path, runs):
    outcomes, session = [], None
    for feeds in runs:
        try:
            session = session or session_of(path)
            outcomes.append(to_json(session.run(None, feeds)))
        except pyweb.Error as error:
            outcomes.append(f"{type(error).__name__}: {error}")
    return outcomes


@pytest.fixture(params=["Python", "JavaScript"])
def outcomes(request):
    """A function that runs an export on each of some feeds. It gives outputs, or errors as text."""
    if request.param == "Python":
        return in_python
    node = request.getfixturevalue("node")
    return lambda path, runs: node.evaluate(
        RUN, [str(path), [{name: to_json(x) for name, x in feeds.items()} for feeds in runs]]
    )


def written(case, folder):
    count = max([len(wanted) for _, wanted in case.runs if isinstance(wanted, list)], default=1)
    fields = {"inputs": case.inputs, "weights": case.weights, "ranges": case.ranges}
    return write_export(folder, case.plans, outputs=count, **fields)


@pytest.mark.parametrize("name", CASES)
def test_a_case(outcomes, name, tmp_path):
    case = CASES[name]()
    found = outcomes(written(case, tmp_path), [feeds for feeds, _ in case.runs])
    for got, (feeds, wanted) in zip(found, case.runs, strict=True):
        if isinstance(wanted, str):
            assert re.match(wanted, str(got)), feeds
        else:
            assert got == to_json(wanted), feeds


def places_in(value, place=()):
    """Yields the keys that lead to each part of some JSON. A list's first item stands for all."""
    is_list = isinstance(value, list)
    if is_list or isinstance(value, dict):
        is_uniform = is_list and value and isinstance(value[0], list | dict)
        for key in [0] if is_uniform else range(len(value)) if is_list else value:
            yield (*place, key)
            yield from places_in(value[key], (*place, key))


def edited(manifest, place, change):
    """Returns a manifest with one value changed, or for a `change` of None removed."""
    parent = manifest = copy.deepcopy(manifest)
    for key in place[:-1]:
        parent = parent[key]
    if change:
        parent[place[-1]] = change(parent[place[-1]])
    else:
        del parent[place[-1]]
    return json.dumps(manifest)


def another(value):
    return value + 1 if isinstance(value, int) else f"{value}x"


def test_any_edit_to_the_manifest_is_refused_and_other_spacing_is_not(outcomes, tmp_path):
    case = CASES["kernels_read_uploads_weights_and_earlier_results"]()
    case.ranges = [{"name": "n", "min": 0, "max": 16, "sample": 1, "places": [["x", 0]]}]
    path, (feeds, wanted) = written(case, tmp_path), case.runs[0]
    manifest = json.loads(text := path.read_text())

    def outcome(text):
        path.write_text(text, "utf-8")
        return outcomes(path, [feeds])[0]

    for place in places_in(manifest):
        if place[0] not in ("format", "version", "metadata"):
            assert re.match(EDITED, outcome(edited(manifest, place, another))), place
            assert re.match(EDITED, outcome(edited(manifest, place, None))), place
    assert re.match(EDITED, outcome(edited(manifest, ["metadata"], None)))
    assert re.match(EDITED, outcome(json.dumps(manifest | {"version": 1})))
    assert "its version is 3" in outcome(json.dumps(manifest | {"version": 3}))
    assert "its format is not" in outcome(json.dumps(manifest | {"format": "other"}))
    assert re.match("ModelError: .* is no export", outcome(text[:-9]))
    as_notepad_saves_it = "\ufeff" + json.dumps(manifest, indent=2).replace("\n", "\r\n")
    assert outcome(as_notepad_saves_it) == to_json(wanted)


def test_a_damaged_manifest_of_version_1_is_refused(outcomes, tmp_path):
    path = shutil.copytree(FOLDER, tmp_path / "old") / "model.json"
    manifest = json.loads(path.read_text())
    changed = [
        ["entry"],
        ["inputs", 0, "name"],
        ["inputs", 0, "type"],
        ["ranges", 0, "places", 0, 0],
        ["decoder", "token"],
        ["decoder", "length"],
        ["decoder", "cache", 0, "name"],
        ["shards", 0, "size"],
        ["shards", 0, "parts", 0, 1],
        ["shards", 0, "parts", 0, 2],
    ]
    optional = {"metadata", "page", "past"}  # the last was never read
    fields = [x for x in places_in(manifest) if isinstance(x[-1], str) and not optional & {*x}]
    edits = [(x, another) for x in changed] + [(x, None) for x in fields[2:]]
    for place, change in [*edits, (["shards", 0, "parts", 0, 2], None)]:
        path.write_text(edited(manifest, place, change))
        assert re.match(EDITED, outcomes(path, [{}])[0]), place


def test_float16_needs_its_bits_where_javascript_cannot_convert_it(node):
    script = """() => {
        const saved = Object.getOwnPropertyDescriptor(globalThis, "Float16Array");
        delete globalThis.Float16Array; // as in Node 20
        try {
            new pyweb.Tensor("float16", Uint16Array.of(0x3c00));
            new pyweb.Tensor("float16", [1]);
        } catch (error) {
            return `${error}`;
        } finally {
            if (saved) Object.defineProperty(globalThis, "Float16Array", saved);
        }
    }"""
    assert node.evaluate(script).startswith("UnsupportedError: there is no Float16Array")
