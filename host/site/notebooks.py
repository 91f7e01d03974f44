"""Builds the site's JupyterLite."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from ..tools import call, needing
from .bundle import WEB
from .runtime import write_runtime


def write_notebooks(target: Path, *, photo: bytes, precompile: str | None) -> None:
    """Its own notebooks need no network. Other packages come from Pyodide's CDN and from PyPI."""
    with needing("browser"):
        import jupyterlite_pyodide_kernel  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        lite = Path(folder)
        runtime = lite / "static" / "pyodide"
        write_runtime(runtime, groups=["notebooks"], precompile=precompile, lists_cdn=True)
        shutil.copytree(WEB / "notebooks", lite / "files")
        (lite / "files" / "cat.png").write_bytes(photo)
        settings = {"exposeAppInBrowser": True}
        config = {"jupyter-lite-schema-version": 0, "jupyter-config-data": settings}
        (lite / "jupyter-lite.json").write_text(json.dumps(config), "utf-8")
        options = ["--apps", "lab", "--no-sourcemaps", "--output-dir", str(target.resolve())]
        call(sys.executable, "-m", "jupyterlite_core", "build", *options, cwd=lite)
