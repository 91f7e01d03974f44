"""Writes the runtime folder: Pyodide, with a lock file that lists pyweb and what it needs."""

import hashlib
import json
import re
import shutil
import zipfile
from collections.abc import Sequence
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

from pyweb._cache import cache

from ..tools import call, needing
from .pins import PINS, unpack_npm, wheels

_PYODIDE_FILES = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip"]
_LOCK = "pyodide-lock.json"
_CDN = f"https://cdn.jsdelivr.net/pyodide/v{PINS['npm']['pyodide'][0]}/full/"
_SHIPPED_SUFFIXES = {".py", ".js", ".json", ".wgsl", ".typed"}


def write_runtime(
    target: Path,
    *,
    groups: Sequence[str] = (),
    precompile: str | None = None,
    lists_cdn: bool = False,
) -> None:
    """Writes Pyodide, the wheels and their lock file into `target`.

    `groups` names further groups of pinned wheels. `precompile` is a Python interpreter with which
    to turn all sources into bytecode. With `lists_cdn`, the lock file also has the packages that
    Pyodide itself publishes.
    """
    unpack_npm("pyodide", [*_PYODIDE_FILES, _LOCK], target)
    for group in ("runtime", *groups):
        for wheel in wheels(group):
            shutil.copyfile(wheel, target / wheel.name)
    _write_own_wheel(target)
    lock = json.loads((target / _LOCK).read_text("utf-8"))
    (target / _LOCK).unlink()
    if precompile:
        _precompile(target, precompile)
    packages = {entry["name"]: entry for entry in map(_lock_entry, sorted(target.glob("*.whl")))}
    for entry in packages.values():
        entry["depends"] = [name for name in entry["depends"] if name in packages]
    if lists_cdn:
        published = lock["packages"].items()
        packages = {k: x | {"file_name": _CDN + x["file_name"]} for k, x in published} | packages
    (target / _LOCK).write_text(json.dumps(lock | {"packages": packages}), "utf-8")


def _write_own_wheel(target: Path) -> None:
    """Builds pyweb's wheel from the installed files, without the desktop's tools."""
    with needing("browser"):
        from wheel.wheelfile import WheelFile

    installed = metadata.distribution("pyweb")
    stem = f"pyweb-{installed.version}"
    with WheelFile(target / f"{stem}-py3-none-any.whl", "w") as wheel:
        for package in ("pyweb", "pyweb.shaders"):
            root = Path(str(files(package)))
            for path in sorted(root.rglob("*")):
                inner = path.relative_to(root)
                if path.suffix in _SHIPPED_SUFFIXES and inner.parts[0] not in (
                    "host",
                    "web",
                    "shaders",
                ):
                    wheel.write(path, f"{package.replace('.', '/')}/{inner.as_posix()}")
        for path in sorted(Path(str(files("pyweb.web")), "export").iterdir()):
            wheel.write(path, f"pyweb/web/export/{path.name}")
        wheel.writestr("pyweb/web/__init__.py", "")
        headers = ["Metadata-Version: 2.1", "Name: pyweb", f"Version: {installed.version}"]
        headers += [f"Requires-Dist: {entry}" for entry in installed.requires or ()]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(headers) + "\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel.writestr(f"{stem}.dist-info/WHEEL", tags)


def _project_name(requirement: str) -> str:
    """Returns the normalized name with which a requirement such as "a_b>=1" starts."""
    return re.split(r"[^\w.-]", requirement)[0].replace("_", "-").lower()


def _lock_entry(wheel: Path) -> dict[str, Any]:
    """Returns a wheel's entry for Pyodide's lock file."""
    with zipfile.ZipFile(wheel) as archive:
        roots = {name.split("/")[0] for name in archive.namelist()}
        info = next(root for root in roots if root.endswith(".dist-info"))
        described = metadata.PathDistribution(zipfile.Path(archive, f"{info}/"))
        return {
            "name": _project_name(described.name),
            "version": described.version,
            "file_name": wheel.name,
            "install_dir": "site",
            "package_type": "package",
            "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
            "imports": sorted({root.split(".")[0] for root in roots if "-" not in root}),
            "depends": [_project_name(x) for x in described.requires or () if "extra" not in x],
        }


def _precompile(target: Path, python: str) -> None:
    """Turns the sources in `target` into bytecode. `python` must be of Pyodide's version."""
    wanted = PINS["python"]
    check = f"import sys; sys.exit(0 if sys.version.startswith('{wanted}.') else 'not {wanted}')"
    call(python, "-c", check)
    tools = cache("pyodide-build")
    call(python, "-m", "venv", tools)
    scripts = next(path.parent for path in tools.glob("*/pip*"))
    call(scripts / "pip", "install", f"pyodide-build=={PINS['pyodide-build']}")
    call(scripts / "pyodide", "py-compile", "--silent", target)
