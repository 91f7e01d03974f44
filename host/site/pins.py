"""Third-party files, pinned by version and hash in `pins.json`.

npm and pip fetch them, so whatever registry or mirror they are set up for is used.
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

import pyweb

from ..cache import cache
from ..tools import call

PINS = json.loads(files(__package__).joinpath("pins.json").read_text("utf-8"))


def _fetched(name: str, digest: str, download: Callable[[Path], None]) -> Path:
    def matches(path: Path) -> bool:
        return path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == digest

    kept = cache("downloads") / name
    if not matches(kept):
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            download(Path(folder))
            if not matches(Path(folder, name)):
                raise pyweb.Error(f"the download of {name} does not have the pinned hash.")
            Path(folder, name).replace(kept)
    return kept


def unpack_npm(package: str, members: Iterable[str], target: Path) -> None:
    version, digest = PINS["npm"][package]
    # Under an npm script, the destination of the npm that runs it would be inherited.
    pack = ["npm", "pack", f"{package}@{version}", "--pack-destination", "."]
    archive = _fetched(f"{package}-{version}.tgz", digest, lambda folder: call(*pack, cwd=folder))
    target.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as tar:
        for member in members:
            content = tar.extractfile(f"package/{member}")
            assert content
            (target / Path(member).name).write_bytes(content.read())


def _wheel(name: str, digest: str) -> Path:
    options = ["--no-deps", "--only-binary=:all:", "--python-version", PINS["python"]]
    options += ["--platform", PINS["platform"], "==".join(name.split("-")[:2])]
    pip = [sys.executable, "-m", "pip", "download"]
    return _fetched(name, digest, lambda folder: call(*pip, *options, cwd=folder))


def wheels(group: str) -> list[Path]:
    return [_wheel(name, digest) for name, digest in PINS["wheels"][group].items()]
