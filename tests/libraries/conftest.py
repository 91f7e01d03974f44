import subprocess
import sys
from pathlib import Path

import pytest

from pyweb._cache import cache


@pytest.fixture(scope="session")
def exported():
    """Returns a function that gives the folder of a model as Optimum exports it."""

    def folder_of(name):
        folder = cache("optimum") / name.replace("/", "--")
        if not (folder / "done").exists():
            command = [Path(sys.executable).with_name("optimum-cli"), "export", "onnx", "-m", name]
            subprocess.run([*command, folder], check=True)
            (folder / "done").touch()
        return folder

    return folder_of
