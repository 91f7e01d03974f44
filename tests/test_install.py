"""pyweb as users get it: built, installed elsewhere, and run from another folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest

from tests.graphs import model_of, noise

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_a_model(tmp_path, route):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, checkout / name)
    if route == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)
        (package,) = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
            run("git", *step, cwd=checkout)
        package = f"git+{checkout.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, package)
    shutil.rmtree(checkout)
    assert (site / "pyweb" / "py.typed").exists()
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "pyweb"}

    onnx.save(model_of("y = Softmax(x)", {"x": noise(2, 5)}), tmp_path / "model.onnx")
    # -S keeps the editable install of this checkout out of sight.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [
        sys.executable,
        "-S",
        site / "bin" / "pyweb",
        "run",
        "model.onnx",
        "--device",
        "webgpu",
    ]
    assert "1 dispatches" in run(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})


def test_the_example_ranks_baking_first():
    ranked = run(sys.executable, ROOT / "examples" / "search.py").splitlines()[1:]
    assert sorted("dough" in line or "oven" in line for line in ranked[:2]) == [True, True]
