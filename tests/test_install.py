"""pyweb as users get it: built, installed elsewhere, and run from another folder."""

import sys

import onnx
import pytest

from tests.graphs import model_of, noise
from tests.installing import ROOT, copy_checkout, install, run


def git_url(folder):
    checkout = copy_checkout(folder / "checkout")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        run("git", *step, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_a_model(tmp_path, request, route):
    target = tmp_path / "installed"
    package = request.getfixturevalue("wheel") if route == "wheel" else git_url(tmp_path)
    command = install(package, target)
    assert (target / "pyweb" / "py.typed").exists()
    assert {path.name.split("-")[0] for path in target.iterdir()} == {"bin", "pyweb"}
    onnx.save(model_of("y = Softmax(x)", {"x": noise(2, 5)}), tmp_path / "model.onnx")
    assert "1 dispatches" in command("run", "model.onnx", "--device", "webgpu")


@pytest.mark.slow
def test_the_example_ranks_baking_first():
    ranked = run(sys.executable, ROOT / "examples" / "search.py").splitlines()[1:]
    assert all("dough" in line or "oven" in line for line in ranked[:2])
