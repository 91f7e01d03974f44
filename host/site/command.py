"""Assemble a static site that works offline: the runtime, the demo and JupyterLite."""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pyweb
from pyweb.api.inspection import Inspector

from ..targets import looks_like_a_model
from ..tools import call, needing
from .bundle import WEB, bundle
from .pins import PINS
from .runtime import write_runtime

_MANIFEST = "pyweb-site.json"  # lists the entries that this command wrote
_OWN_MODELS = "models/(chat|minilm)/[^/]+"  # its models, where a manifest does not list them
_MINILM = "Xenova/all-MiniLM-L6-v2"
_CHAT_CONFIG_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "genai_config.json",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path)
    add("--runtime-only", action="store_true", help="only what the npm package loads")
    add("--chat", type=Path, metavar="MODEL_DIR", help="a language model for the chat page")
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
    earlier, chat = _earlier_entries(target), _chat_files(arguments.chat)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.resolve().parent) as folder:
        new = Path(folder)
        if arguments.runtime_only:
            write_runtime(new, precompile=arguments.precompile)
        else:
            write_runtime(new / "runtime", precompile=arguments.precompile)
            _write_demo(new, chat)
            _write_notebooks(new / "notebooks", arguments.precompile)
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
    (target / _MANIFEST).write_text(json.dumps(manifest), "utf-8")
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


def _chat_files(folder: Path | None) -> list[Path]:
    """Returns the files in a language model's folder that the chat page reads."""
    if folder is None:
        return []
    models = [*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")]
    if len(models) != 1 or not (folder / "tokenizer.json").is_file():
        raise pyweb.InputError(f"{str(folder)!r} must hold one .onnx file and tokenizer.json.")
    with pyweb.InferenceSession(models[0], device="cpu") as session:
        model_files = Inspector(session).model_files()
    configs = [folder / name for name in _CHAT_CONFIG_FILES]
    return [*model_files, *filter(Path.is_file, configs)]


def _write_demo(site: Path, chat: list[Path]) -> None:
    """Writes the two pages, MiniLM for the first, and the files `chat` for the second."""
    from huggingface_hub import hf_hub_download

    for page in ("main", "chat"):
        bundle(f"demo/{page}.ts", site / f"{page}.js")
    for name in ("index.html", "chat.html", "style.css"):
        shutil.copyfile(WEB / "demo" / name, site / name)
    shipped = site / "models" / "chat"
    shipped.mkdir(parents=True)
    for path in chat:
        shutil.copyfile(path, shipped / path.name)
    (shipped / "index.json").write_text(json.dumps([path.name for path in chat]), "utf-8")
    model = site / "models" / "minilm"
    model.mkdir(parents=True)
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        try:
            shutil.copyfile(hf_hub_download(_MINILM, name), model / Path(name).name)
        except Exception as error:  # the hub's errors share no narrower base
            raise pyweb.ModelError(f"{_MINILM} cannot be fetched: {error}") from error


def _write_notebooks(target: Path, precompile: str | None) -> None:
    """Builds a JupyterLite that has pyweb and the notebooks, and fetches nothing."""
    with needing("browser"):
        import jupyterlite_pyodide_kernel  # noqa: F401

    kernel = {"@jupyterlite/pyodide-kernel-extension:kernel": {"disablePyPIFallback": True}}
    settings = {"exposeAppInBrowser": True, "litePluginSettings": kernel}
    with tempfile.TemporaryDirectory() as folder:
        lite = Path(folder)
        write_runtime(lite / "static" / "pyodide", groups=["notebooks"], precompile=precompile)
        shutil.copytree(WEB / "notebooks", lite / "files")
        config = {"jupyter-lite-schema-version": 0, "jupyter-config-data": settings}
        (lite / "jupyter-lite.json").write_text(json.dumps(config), "utf-8")
        options = ["--apps", "lab", "--no-sourcemaps", "--output-dir", str(target.resolve())]
        call(sys.executable, "-m", "jupyterlite_core", "build", *options, cwd=lite)
