"""Bundles the TypeScript in `web/` with npm's esbuild."""

import shutil
from importlib.resources import files
from pathlib import Path

from pyweb._cache import cache
from pyweb._files import draft_folder

from ..tools import call
from .pins import PINS

WEB = Path(str(files("pyweb.web")))


def bundle(entry: str, target: Path) -> None:
    """Bundles `entry`, a path within `web/`, into one module. The tools are installed once."""
    packages = [f"{name}@{version}" for name, version in PINS["bundling"].items()]
    tools = cache("npm") / "+".join(PINS["bundling"].values())
    if not tools.exists():
        with draft_folder(tools.parent) as folder:
            call("npm", "install", "--prefix", Path(folder, "new"), *packages)
            if not tools.exists():  # another process may have been faster
                Path(folder, "new").rename(tools)
    # Node looks for packages above the importing file, so the sources go beside them.
    with draft_folder(tools) as folder:
        apart = shutil.ignore_patterns("__pycache__", "host", "shaders", "web")
        for package in ("pyweb", "pyweb.shaders", "pyweb.web"):  # as in a checkout
            copy = Path(folder, package.rpartition(".")[2])
            shutil.copytree(str(files(package)), copy, ignore=apart)
        call("node", "build.mjs", entry, target.resolve(), cwd=Path(folder, "web"))
