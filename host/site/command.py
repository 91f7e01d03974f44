"""Assemble a static site that works offline: the runtime, the demo and JupyterLite."""

import argparse
import json
import re
from pathlib import Path

import pyweb
from pyweb._files import draft_folder, replacing

from ..targets import looks_like_a_model
from .demo import chat_files, write_demo
from .notebooks import write_notebooks
from .offline import make_offline
from .pins import PINS, sample_photo
from .runtime import write_runtime

_MANIFEST = "pyweb-site.json"  # lists the entries that this command wrote
_OWN_MODELS = "models/(chat|minilm)/[^/]+"  # its models, where a manifest does not list them


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path)
    add("--runtime-only", action="store_true", help="only what the npm package loads")
    add("--chat", type=Path, metavar="MODEL", help="a GGUF or an ONNX folder for the chat page")
    add_precompile_argument(parser)


def add_precompile_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precompile",
        nargs="?",
        const=f"python{PINS['python']}",
        metavar="PYTHON",
        help=f"ship bytecode, which starts faster; needs a Python {PINS['python']}",
    )


def execute(arguments: argparse.Namespace) -> None:
    target: Path = arguments.folder
    earlier, chat = _earlier_entries(target), chat_files(arguments.chat)
    target.mkdir(parents=True, exist_ok=True)
    with draft_folder(target.resolve().parent) as new:
        if arguments.runtime_only:
            write_runtime(new, precompile=arguments.precompile)
        else:
            write_runtime(new / "runtime", precompile=arguments.precompile)
            name, photo = arguments.chat.resolve().name if chat else "", sample_photo()
            write_demo(new, chat=chat, chat_name=name, photo=photo)
            write_notebooks(new / "notebooks", photo=photo, precompile=arguments.precompile)
            make_offline(new)
        _move_into_place(new, target, earlier)
    if arguments.runtime_only:
        print(f"Wrote {target}.")
    else:
        print(f"Wrote {target}. Next: pyweb serve {target}")


def _move_into_place(new: Path, target: Path, earlier: list[str]) -> None:
    """Moves the entries of `new` into `target`, in exchange for those of the earlier site."""
    names = sorted(path.name for path in new.iterdir())
    if taken := [name for name in names if name not in earlier and (target / name).exists()]:
        raise pyweb.InputError(f"{str(target)!r} already holds {taken}. Choose another folder.")
    manifest = {"version": 1, "entries": names, "models": _models_in(new, names)}
    (new / "old").mkdir()
    for name in earlier:
        (target / name).rename(new / "old" / name)
    with replacing(target / _MANIFEST) as file:
        file.write(json.dumps(manifest).encode())
    for name in names:
        (new / name).rename(target / name)


def _earlier_entries(target: Path) -> list[str]:
    """Returns what an earlier run wrote into `target`. Everything else there is the user's."""
    if not (target / _MANIFEST).exists():
        return []
    try:
        manifest = json.loads((target / _MANIFEST).read_text("utf-8"))
        entries = [path.name for path in target.iterdir() if path.name in manifest["entries"]]
    except (ValueError, KeyError, TypeError):
        raise pyweb.InputError(
            f"{str(target / _MANIFEST)!r} is damaged. Choose another folder."
        ) from None
    for model in _models_in(target, entries):
        listed = manifest.get("models")
        if not (model in listed if isinstance(listed, list) else re.fullmatch(_OWN_MODELS, model)):
            raise pyweb.InputError(
                f"a new site would delete the model {str(target / model)!r}."
                " Move it to a folder of your own."
            )
    return entries


def _models_in(site: Path, entries: list[str]) -> list[str]:
    """Returns the models and weights below some entries of a site, as paths within the site."""
    paths = (path for name in entries for path in (site / name).rglob("*"))
    return sorted(path.relative_to(site).as_posix() for path in paths if looks_like_a_model(path))
