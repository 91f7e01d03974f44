"""Whole programs under `pyweb exec`, with onnxruntime installed and without."""

import inspect
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import onnxruntime
import pytest

import pyweb
from tests.dropin.test_install import MODEL
from tests.installing import ROOT

PROGRAM = """
import importlib.metadata, multiprocessing, sys
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def work(path):
    ort.disable_telemetry_events()
    session = ort.InferenceSession(path, ort.SessionOptions(), providers=["CPUExecutionProvider"])
    try:
        session.run(None, {"x": np.ones(5, np.float32)})
    except InvalidArgument:
        (y,) = session.run(None, {"x": np.ones((4, 3), np.float32)})
    return session.get_providers()[0], y.shape

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(work(sys.argv[1]), pool.apply(work, sys.argv[1:2]), sys.argv[2:])
    print(ort.__version__ == importlib.metadata.version("onnxruntime"), hasattr(ort, "__file__"))
    sys.exit(7)
"""


def without_onnxruntime(folder):
    """Returns the Python of an environment that has all of this one's other packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith("onnxruntime"):
            (packages / path.name).symlink_to(path)
    return folder / "bin/python"


@pytest.mark.parametrize(
    ("is_there", "target"), [(True, ["-m", "program"]), (False, ["program.py"])]
)
def test_a_program_and_its_workers_get_the_gpu(tmp_path, is_there, target):
    (tmp_path / "program.py").write_text(PROGRAM)
    onnx.save(MODEL, tmp_path / "model.onnx")
    python = sys.executable if is_there else without_onnxruntime(tmp_path / "bare")
    command = [python, "-m", "pyweb.host", "exec", "--device", "webgpu", *target]
    arguments = ["model.onnx", "-m", "--device", "mine"]
    done = subprocess.run([*command, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    result = ("WebGpuExecutionProvider", (4, 3))
    assert done.stdout.splitlines() == [f"{result} {result} {arguments[1:]}", f"True {is_there}"]
    assert done.returncode == 7


def test_each_public_name_of_onnxruntime_works_or_is_listed():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/from-onnxruntime.md").read_text("utf-8")))
    pairs = [(onnxruntime, pyweb)]
    pairs += [(x, getattr(pyweb, k)) for k, x in vars(onnxruntime).items() if k in pyweb.__all__]
    lacking = {
        name
        for theirs, own in pairs
        if not inspect.isroutine(theirs) and not isinstance(theirs, str)
        for name, value in inspect.getmembers(theirs)
        if name[0] != "_" and not inspect.ismodule(value)
        if not hasattr(own, name) and name not in getattr(own, "__dataclass_fields__", ())
    }
    assert sorted(lacking - listed - {"name", "value"}) == []  # the last two are an enum's
