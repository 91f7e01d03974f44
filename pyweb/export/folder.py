"""Puts an export into a folder, in place of an earlier one, and keeps the user's own files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyweb._files import draft_folder, exclusively, replace_file
from pyweb.errors import InputError, ModelError
from pyweb.plan.manifest import Manifest
from pyweb.plan.stored import MANIFEST, parse_manifest, reading


@contextmanager
def export_folder(target: Path) -> Iterator[Path]:
    """Yields an empty folder. The export that is written there moves to `target` at the end."""
    _earlier_export(target)  # to refuse a wrong folder before the slow work
    is_new = not target.exists()
    target.mkdir(parents=True, exist_ok=True)
    try:
        with draft_folder(target) as draft:
            yield draft
            with exclusively(target):
                _move_into_place(draft, target, _earlier_export(target))
    finally:
        if is_new and not any(target.iterdir()):
            target.rmdir()


def _read_manifest(path: Path) -> Manifest:
    with reading(repr(str(path))):
        return parse_manifest(path.read_bytes())


def _earlier_export(target: Path) -> Manifest | None:
    """Returns the manifest of the export that is to be replaced. Other files are the user's."""
    if target.exists() and not target.is_dir():
        raise InputError(f"{str(target)!r} is a file. Name a folder.")
    if not (target / MANIFEST).exists():
        return None
    try:
        return _read_manifest(target / MANIFEST)
    except ModelError as error:
        raise InputError(f"{error} Remove it, or choose another folder.") from None


def _hashed_files(manifest: Manifest) -> set[str]:
    entries = [*manifest["plans"].values(), *manifest["shards"]]
    if fallback := manifest.get("fallback"):
        entries += [fallback["script"], fallback["wasm"], fallback["model"]]
        entries += fallback["externalData"]
    return {entry["file"] for entry in entries}


def _move_into_place(draft: Path, target: Path, earlier: Manifest | None) -> None:
    """Moves the files, so that the folder holds a whole export at every moment.

    Plans and weights are named after their content, and the manifest is replaced last. A page that
    is the user's, or that the user has changed, stays.
    """
    manifest = _read_manifest(draft / MANIFEST)
    written = earlier["page"] if earlier else {}
    for name in manifest["page"]:
        path = target / name
        if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() != written.get(name):
            (draft / name).unlink()
    for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST):
        replace_file(target / path.name, path)
    stale = _hashed_files(earlier) - _hashed_files(manifest) if earlier else set()
    for path in target.iterdir():
        if path.name in stale and path.name.startswith(("plans-", "weights-", "fallback-")):
            path.unlink()
