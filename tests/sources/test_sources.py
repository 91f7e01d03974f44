"""Where models come from, and what is said when they are not models."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import pyweb
from tests.graphs import assert_close, model_of, noise, reference, session_of

FEEDS = {"x": noise(2, 40)}


def linear():
    return model_of("y = MatMul(x, w)", FEEDS, {"w": noise(40, 30)})


def assert_runs(source):
    assert_close(session_of(source).run(None, FEEDS), reference(linear(), FEEDS))


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "modèle one.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="the weights.bin")
    return path


def test_a_proto_bytes_and_a_path(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(linear(), path)
    for source in (linear(), path.read_bytes(), path, str(path)):
        assert_runs(source)


def test_external_data_beside_a_path_and_a_url(external, server):
    assert_runs(external)
    assert_runs(f"{server}/mod%C3%A8le%20one.onnx")


def link(path, target):
    """Moves a file to `target`, and leaves a link to it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.fixture
def snapshot(tmp_path):
    """A model in a Hugging Face cache. Its weights are in the blobs that repositories share."""
    repository = tmp_path / "models--owner--name"
    model = repository / "snapshots/0123/onnx/model.onnx"
    model.parent.mkdir(parents=True)
    onnx.save(linear(), model, save_as_external_data=True, location="weights")
    link(model, repository / "blobs/graph")
    link(model.with_name("weights"), repository / "blobs/weights")
    link(repository / "blobs/weights", tmp_path / "blobs/ab/abcd")
    return model


def test_a_hub_cache_where_every_file_is_a_link(snapshot):
    assert_runs(snapshot)


def test_links_within_the_folder_and_to_the_folder(external, tmp_path_factory):
    link(external.with_name("the weights.bin"), external.parent / "below/weights")
    assert_runs(external)
    other = tmp_path_factory.mktemp("other")
    (other / "folder").symlink_to(external.parent)
    assert_runs(other / "folder" / external.name)


@pytest.mark.parametrize("linked", ["folder/weights", "folder"])
def test_a_link_out_of_the_folder_is_refused(tmp_path, linked):
    (tmp_path / "model/folder").mkdir(parents=True)
    model = tmp_path / "model/model.onnx"
    onnx.save(linear(), model, save_as_external_data=True, location="folder/weights")
    link(model.parent / linked, tmp_path / "model-private")
    with pytest.raises(pyweb.ModelError, match="leads out of the model's folder"):
        session_of(model)


def test_a_link_out_of_a_hub_cache_is_refused(snapshot, tmp_path):
    link(tmp_path / "blobs/ab/abcd", tmp_path / "token")
    with pytest.raises(pyweb.ModelError, match="leads out of the model's folder"):
        session_of(snapshot)


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/absent.onnx", "404"), ("/cut/model.onnx", "without sending complete"), ("/", "HTML")],
)
def test_a_failed_download(tmp_path, server, path, cause):
    onnx.save(linear(), tmp_path / "model.onnx")
    with pytest.raises(pyweb.ModelError, match=cause):
        session_of(server + path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!doctype html>", "HTML"),
        (b"PK\x03\x04checkpoint", "zip"),
        (linear().SerializeToString()[:900], "cut off"),
        (numpy_helper.from_array(noise(3)).SerializeToString(), "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_a_model(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(pyweb.ModelError, match=f"model.onnx.*{cause}"):
        session_of(path)


def test_a_missing_file_a_folder_and_a_number(tmp_path):
    for source, cause in [(tmp_path / "absent", "No such"), (tmp_path, "directory"), (7, "int")]:
        with pytest.raises(pyweb.ModelError, match=cause):
            session_of(source)


def test_external_data_that_is_missing_or_elsewhere(external):
    with pytest.raises(pyweb.ModelError, match="Pass the model's path"):
        session_of(external.read_bytes())
    (external.parent / "the weights.bin").unlink()
    with pytest.raises(pyweb.ModelError, match=r"the weights\.bin"):
        session_of(external)
    external.write_bytes(external.read_bytes().replace(b"the weights.bin", b"../aweights.bin"))
    with pytest.raises(pyweb.ModelError, match="not inside the model's folder"):
        session_of(external)


@pytest.mark.parametrize("element", [*range(1, 8), *range(9, 14)], ids=TensorProto.DataType.Name)
def test_tensors_in_typed_fields(element):
    array = (noise(3, 5) * 40).astype(np.int64).astype(helper.tensor_dtype_to_np_dtype(element))
    model = model_of("y = Identity(w)", {})
    model.graph.initializer.append(helper.make_tensor("w", element, array.shape, array.ravel()))
    assert_close(session_of(model).run(None, {}), [array])


def test_weights_are_not_copied_on_the_host(tmp_path):
    weights = {f"w{i}": noise(512, 512, seed=i) for i in range(24)}
    feeds = {"t0": noise(1, 512)}
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(24))
    onnx.save(model_of(body, feeds, weights, ["t24"]), tmp_path / "model.onnx")
    session_of(linear()).run(None, FEEDS)  # whatever is imported lazily
    tracemalloc.start()
    try:
        session_of(tmp_path / "model.onnx").run(None, feeds)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(w.nbytes for w in weights.values()) / 5
