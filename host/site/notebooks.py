"""Builds the site's JupyterLite."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pyweb

from ..tools import call, needing
from .bundle import WEB
from .runtime import write_runtime

# JupyterLite's kernel copies a whole file at each write, and then saves it a byte at a time, which
# takes minutes for a model. These edits of its scripts make both steps linear and quick.
_DRIVE_EDITS = {
    r"let (\w)=(\w\.file\.data)\?\2:new Uint8Array;\2=new Uint8Array\((\w\+\w)\),\2\.set\(\1\)": (
        r"let \1=\2??new Uint8Array;"
        r"if(\1.buffer.byteLength<\3){let roomy=new Uint8Array(2*(\3));roomy.set(\1);\1=roomy}"
        r"\2=new Uint8Array(\1.buffer,0,\3)"
    ),
    r"(\w)\+\+\)(\w)\+=String\.fromCharCode\((\w\.data)\[\1\]\)": (
        r"\1+=8192)\2+=String.fromCharCode.apply(null,\3.subarray(\1,\1+8192))"
    ),
}


def write_notebooks(target: Path, *, photo: bytes, precompile: str | None) -> None:
    """Builds JupyterLite.

    Its own notebooks work offline; other packages come from Pyodide's CDN and PyPI.
    """
    with needing("browser"):
        import jupyterlite_pyodide_kernel  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        lite = Path(folder)
        runtime = lite / "static" / "pyodide"
        write_runtime(runtime, groups=["notebooks"], precompile=precompile, lists_cdn=True)
        shutil.copytree(
            WEB / "notebooks", lite / "files", ignore=shutil.ignore_patterns("__pycache__")
        )
        (lite / "files" / "cat.png").write_bytes(photo)
        settings = {"exposeAppInBrowser": True}
        config = {"jupyter-lite-schema-version": 0, "jupyter-config-data": settings}
        (lite / "jupyter-lite.json").write_text(json.dumps(config), "utf-8")
        options = ["--apps", "lab", "--no-sourcemaps", "--output-dir", str(target.resolve())]
        call(sys.executable, "-m", "jupyterlite_core", "build", *options, cwd=lite)
    for script in target.glob("extensions/@jupyterlite/pyodide-*/static/*.worker.*.js"):
        _speed_up_drive(script)


def _speed_up_drive(script: Path) -> None:
    source = script.read_text("utf-8")
    for pattern, replacement in _DRIVE_EDITS.items():
        source, count = re.subn(pattern, replacement, source)
        if count != 1:
            raise pyweb.Error("jupyterlite-pyodide-kernel is not the version that pyweb pins.")
    script.write_text(source, "utf-8")
