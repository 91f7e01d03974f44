"""A session keeps computing the model that it opened, whatever then happens to its files."""

import errno
import os
import pickle
import shutil

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

from pyweb.sources import blob
from tests.graphs import model_of, session_of

SIZE = 300_000  # floats, which are too many to be kept in memory


def save(path, value, *, size=SIZE, is_external=True):
    """Saves a model that multiplies by `value`, and returns its files."""
    feeds, weights = {"x": np.ones(1, np.float32)}, {"w": np.full(size, value, np.float32)}
    model = model_of("y = Mul(x, w)", feeds, weights, axes={"x": ["n"]})
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=is_external, location="weights")
    return sorted(path.parent.iterdir())


def factors(session, size=1):
    return np.unique(session.run(None, {"x": np.ones(size, np.float32)})[0]).tolist()


def overwrite(path, new):
    with path.open("r+b") as file:
        file.write(new.read_bytes())


CHANGES = {
    "replaced": lambda path, new: new.replace(path),
    "overwritten": overwrite,
    "truncated": lambda path, new: os.truncate(path, 0),
    "deleted": lambda path, new: path.unlink(),
}


def change(how, files, folder, **options):
    for path, new in zip(files, save(folder / "new/model.onnx", 7, **options), strict=True):
        CHANGES[how](path, new)


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("options", [{}, {"is_external": False}, {"size": 500}], ids=str)
@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_a_session_keeps_its_model(tmp_path, how, options, device):
    files = save(tmp_path / "old/model.onnx", 2, **options)
    session = session_of(files[0], device=device)
    change(how, files, tmp_path, **options)
    assert factors(session) == factors(session, options.get("size", SIZE)) == [2]


@pytest.mark.parametrize("is_external", [False, True])
def test_a_pickle_holds_the_model_only_once_its_files_have_changed(tmp_path, is_external):
    files = save(tmp_path / "old/model.onnx", 2, is_external=is_external)
    session = session_of(files[0])
    assert len(pickle.dumps(session)) < SIZE
    change("replaced", files, tmp_path, is_external=is_external)
    for _ in range(2):
        session = pickle.loads(pickle.dumps(session))
        assert factors(session) == [2]


def test_a_session_keeps_its_export(tmp_path):
    model, *_ = save(tmp_path / "old/model.onnx", 2)
    assert (
        main(["export", str(model), "-o", str(tmp_path / "out"), "--dim=n=1:1", "--no-check"]) == 0
    )
    session = session_of(tmp_path / "out/model.json")
    shutil.rmtree(tmp_path / "out")
    assert factors(session) == [2]


def test_without_room_for_a_copy_the_model_is_kept_in_memory(tmp_path, monkeypatch, caplog):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(blob, "unnamed_file", full)
    files = save(tmp_path / "old/model.onnx", 2)
    session = session_of(files[0])
    change("overwritten", files, tmp_path)
    assert factors(session) == [2]
    assert "Set TMPDIR" in caplog.text


def test_a_copy_that_the_kernel_breaks_off_is_completed(tmp_path, monkeypatch):
    def copy_some(source, target, count):
        os.write(target, os.read(source, 1001))
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "copy_file_range", copy_some, raising=False)
    assert factors(session_of(save(tmp_path / "old/model.onnx", 2)[0])) == [2]
