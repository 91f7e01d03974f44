"""Checks and writes the files that the commands save. None may be a model, weights or an input."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import pyweb
from pyweb._files import destination, drafting

_MODEL_NAME = re.compile(r".*\.(onnx([._]data(_\d+)?)?|ort|gguf|safetensors)", re.IGNORECASE)


def looks_like_a_model(path: Path) -> bool:
    """Returns whether a file has content, and is named as models and their weights are."""
    is_named_so = any(_MODEL_NAME.fullmatch(x.name) for x in (path, destination(path)))
    return is_named_so and path.is_file() and path.stat().st_size > 0


def check_target(target: Path, sources: Iterable[str | Path], *, is_model: bool = False) -> None:
    """Raises unless `target` can be written, and is none of the `sources` that the command reads.

    Nor may it look like some other model, unless what will be written `is_model`.
    """
    folder = destination(target).parent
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
    with drafting_target(target) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def drafting_target(target: Path) -> AbstractContextManager[Path]:
    """Yields a path to write a command's output to. Hard links are written through too."""
    return drafting(target, keep_hard_links=True)
