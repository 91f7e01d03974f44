"""Fetches third-party files, which `pins.json` pins by version and hash.

npm and pip download them, so whatever registry or mirror they are set up for is used.
"""

import hashlib
import json
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

import pyweb
from pyweb._cache import cache
from pyweb._files import drafting

from ..tools import call

PINS = json.loads(files(__package__).joinpath("pins.json").read_text("utf-8"))


def _cached_download(name: str, digest: str, download: Callable[[Path], object]) -> Path:
    """Returns a file from the cache. If it is missing or differs, `download(folder)` fetches it."""

    def matches(path: Path) -> bool:
        return path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == digest

    cached = cache("downloads") / name
    if not matches(cached):
        with drafting(cached) as draft:
            download(draft.parent)
            if not matches(draft):
                raise pyweb.Error(f"the download of {name} does not have the pinned hash.")
    return cached


def unpack_npm(package: str, members: Iterable[str], target: Path) -> None:
    """Copies these files of a pinned npm package into `target`, without their folders."""
    version, digest = PINS["npm"][package]
    # The destination is explicit, since within an npm script the outer npm's would be inherited.
    pack = ["npm", "pack", f"{package}@{version}", "--pack-destination", "."]
    archive = _cached_download(
        f"{package}-{version}.tgz", digest, lambda folder: call(*pack, cwd=folder)
    )
    target.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as tar:
        for member in members:
            content = tar.extractfile(f"package/{member}")
            assert content
            (target / Path(member).name).write_bytes(content.read())


def wheel(name: str, digest: str) -> Path:
    """Returns the cached path of the wheel with this file name and SHA-256."""
    project, version, *_, platforms = name.removesuffix(".whl").split("-")
    platform = PINS["platform"] if platforms == "any" else platforms.split(".")[-1]
    options = ["--no-deps", "--only-binary=:all:", "--python-version", PINS["python"]]
    options += ["--platform", platform, f"{project}=={version}"]
    pip = [sys.executable, "-m", "pip", "download"]
    return _cached_download(name, digest, lambda folder: call(*pip, *options, cwd=folder))


def wheels(group: str) -> list[Path]:
    """Returns the cached paths of a group of pinned wheels."""
    return [wheel(name, digest) for name, digest in PINS["wheels"][group].items()]


def sample_photo() -> bytes:
    """Returns a PNG of a cat, by Stefan van der Walt (CC0), from scikit-image's sample data."""
    (path,) = wheels("photo")
    with zipfile.ZipFile(path) as archive:
        return archive.read("skimage/data/chelsea.png")
