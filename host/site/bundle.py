"""Bundles the TypeScript in `web/` with npm's esbuild."""

import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

from ..cache import cache
from ..tools import call
from .pins import PINS

WEB = Path(str(files("pyweb.web")))


def bundle(entry: str, target: Path) -> None:
    wanted = [f"{name}@{version}" for name, version in PINS["bundling"].items()]
    tools = cache("npm") / "+".join(PINS["bundling"].values())
    if not tools.exists():
        with tempfile.TemporaryDirectory(dir=tools.parent) as folder:
            call("npm", "install", "--prefix", Path(folder, "new"), *wanted)
            if not tools.exists():
                Path(folder, "new").rename(tools)
    # Node looks for packages above the importing file, so the sources go beside them.
    with tempfile.TemporaryDirectory(dir=tools) as folder:
        shutil.copytree(WEB, folder, dirs_exist_ok=True)
        call("node", "build.mjs", entry, target.resolve(), cwd=Path(folder))
