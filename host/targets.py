"""Checks and writes the files that the commands save. None may be a model, weights or an input."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyweb

_MODEL_NAME = re.compile(r".*\.(onnx([._]data(_\d+)?)?|ort|gguf|safetensors)", re.IGNORECASE)


def looks_like_a_model(path: Path) -> bool:
    """Returns whether a file has content, and is named as models and their weights are."""
    is_named_so = any(_MODEL_NAME.fullmatch(x.name) for x in (path, _destination(path)))
    return is_named_so and path.is_file() and path.stat().st_size > 0


def check_target(target: Path, sources: Iterable[str | Path], *, is_model: bool = False) -> None:
    """Raises unless `target` can be written, and is none of the `sources` that the command reads.

    Nor may it look like some other model, unless what will be written `is_model`.
    """
    folder = _destination(target).parent
    if not target.exists():
        if not folder.is_dir():
            raise pyweb.InputError(f"there is no folder {str(folder)!r} to save in.")
        if not os.access(folder, os.W_OK):
            raise pyweb.InputError(f"the folder {str(folder)!r} is read-only.")
        return
    if target.is_dir():
        raise pyweb.InputError(f"{str(target)!r} is a folder. Name a file to save to.")
    if any(os.path.exists(source) and target.samefile(source) for source in sources):
        raise pyweb.InputError(
            f"saving to {str(target)!r} would overwrite the model, its weights or an input."
        )
    if not is_model and looks_like_a_model(target):
        raise pyweb.InputError(f"saving to {str(target)!r} would overwrite a model or its weights.")
    if not os.access(target, os.W_OK):
        raise pyweb.InputError(f"{str(target)!r} is read-only.")


def write_target(target: Path, content: str | bytes) -> None:
    with drafting(target) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yields a path in an empty folder. What is written there goes to `target` once it is whole."""
    folder = _destination(target).parent
    is_special = target.exists() and not target.is_file()
    is_near = not is_special and os.access(folder, os.W_OK)
    with tempfile.TemporaryDirectory(dir=folder if is_near else None) as drafts:
        draft = Path(drafts, target.name)
        yield draft
        deliver(draft, target)


def deliver(draft: Path, target: Path) -> None:
    """Gives `target` the content of `draft`. A link is followed, and a file keeps its mode.

    It renames where that changes nothing but the content, so that no half of a file is ever seen.
    Anything else, such as a pipe or a file with two names, is written in place.
    """
    destination = _destination(target)
    if _can_replace(draft, target):
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(destination)
        return
    with draft.open("rb") as source, target.open("wb") as sink:
        shutil.copyfileobj(source, sink)


def _can_replace(draft: Path, target: Path) -> bool:
    folder, new = _destination(target).parent, draft.stat()
    if not os.access(folder, os.W_OK) or folder.stat().st_dev != new.st_dev:
        return False
    try:
        old = target.stat()
    except FileNotFoundError:
        return True
    has_same_owner = (old.st_uid, old.st_gid, old.st_dev) == (new.st_uid, new.st_gid, new.st_dev)
    return stat.S_ISREG(old.st_mode) and old.st_nlink == 1 and has_same_owner


def _destination(path: Path) -> Path:
    """Returns where a path leads. Unlike `Path.resolve`, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))
