"""The runtime folder: Pyodide, with a lock file that lists pyweb and what it needs."""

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

from ..cache import cache
from ..tools import call, needing
from .pins import PINS, unpack_npm, wheels

_PYODIDE = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip"]
_LOCK = "pyodide-lock.json"
_SHIPPED = {".py", ".js", ".wgsl", ".typed"}


def write_runtime(target: Path, groups: Sequence[str] = (), python: str | None = None) -> None:
    """`groups` are further wheels. With `python`, an interpreter, all sources are precompiled."""
    unpack_npm("pyodide", [*_PYODIDE, _LOCK], target)
    for wheel in (wheel for group in ("runtime", *groups) for wheel in wheels(group)):
        shutil.copyfile(wheel, target / wheel.name)
    _write_own_wheel(target)
    info = json.loads((target / _LOCK).read_text("utf-8"))["info"]
    (target / _LOCK).unlink()
    if python:
        _precompile(target, python)
    packages = {entry["name"]: entry for entry in map(_entry, sorted(target.glob("*.whl")))}
    for entry in packages.values():
        entry["depends"] = [name for name in entry["depends"] if name in packages]
    (target / _LOCK).write_text(json.dumps({"info": info, "packages": packages}), "utf-8")


def _write_own_wheel(target: Path) -> None:
    """From the files that are installed, less the desktop's tools, so no checkout is needed."""
    with needing("browser"):
        from wheel.wheelfile import WheelFile

    installed = metadata.distribution("pyweb")
    stem = f"pyweb-{installed.version}"
    with WheelFile(target / f"{stem}-py3-none-any.whl", "w") as wheel:
        for package in ("pyweb", "pyweb.shaders"):
            root = Path(str(files(package)))
            for path in sorted(root.rglob("*")):
                inner = path.relative_to(root)
                if path.suffix in _SHIPPED and inner.parts[0] not in ("host", "web", "shaders"):
                    wheel.write(path, f"{package.replace('.', '/')}/{inner.as_posix()}")
        headers = ["Metadata-Version: 2.1", "Name: pyweb", f"Version: {installed.version}"]
        headers += [f"Requires-Dist: {entry}" for entry in installed.requires or ()]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(headers) + "\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel.writestr(f"{stem}.dist-info/WHEEL", tags)


def _canonical(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].replace("_", "-").lower()


def _entry(wheel: Path) -> dict[str, Any]:
    with zipfile.ZipFile(wheel) as archive:
        roots = {name.split("/")[0] for name in archive.namelist()}
        info = next(root for root in roots if root.endswith(".dist-info"))
        described = metadata.PathDistribution(zipfile.Path(archive, f"{info}/"))
        return {
            "name": _canonical(described.name),
            "version": described.version,
            "file_name": wheel.name,
            "install_dir": "site",
            "package_type": "package",
            "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
            "imports": sorted({root.split(".")[0] for root in roots if "-" not in root}),
            "depends": [_canonical(x) for x in described.requires or () if "extra" not in x],
        }


def _precompile(target: Path, python: str) -> None:
    """Bytecode belongs to one version of Python, so pyodide-build runs under Pyodide's."""
    wanted = PINS["python"]
    check = f"import sys; sys.exit(not sys.version.startswith('{wanted}.') and 'not {wanted}')"
    call(python, "-c", check)
    tools = cache("pyodide-build")
    call(python, "-m", "venv", tools)
    scripts = next(path.parent for path in tools.glob("*/pip*"))
    call(scripts / "pip", "install", f"pyodide-build=={PINS['pyodide-build']}")
    call(scripts / "pyodide", "py-compile", "--silent", target)
