"""Writes the demo's pages, and the models that they open."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import onnx

import pyweb
from pyweb.api.exporting import Exporter, Range
from pyweb.api.inspection import Inspector

from ..arrays import generated_feeds
from .bundle import WEB, bundle
from .resnet import resnet18

_MINILM = "Xenova/all-MiniLM-L6-v2"
_RESNET, _IMAGENET_LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
_SCRIPTS = ("main", "chat", "camera", "lab", "tokenizers")
_CHAT_CONFIG_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "genai_config.json",
)


def chat_files(folder: Path | None) -> list[Path]:
    """Returns the parts of a GGUF, or the files in a model's folder, that the chat page reads."""
    if folder is None:
        return []
    if folder.suffix == ".gguf" and folder.is_file():
        with pyweb.InferenceSession(folder, device="cpu") as session:
            return Inspector(session).model_files()
    models = [*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")]
    if len(models) != 1 or not (folder / "tokenizer.json").is_file():
        raise pyweb.InputError(f"{str(folder)!r} must hold one .onnx file and tokenizer.json.")
    with pyweb.InferenceSession(models[0], device="cpu") as session:
        model_files = Inspector(session).model_files()
    configs = [folder / name for name in _CHAT_CONFIG_FILES]
    return [*model_files, *filter(Path.is_file, configs)]


def write_demo(site: Path, *, chat: list[Path], chat_name: str, photo: bytes) -> None:
    """Writes the demo.

    `chat` has the chat model's files, and `photo` is the camera page's first image.
    """
    for script in _SCRIPTS:
        bundle(f"demo/{script}.ts", site / f"{script}.js")
    for path in (*WEB.glob("demo/*.html"), WEB / "demo/style.css"):
        shutil.copyfile(path, site / path.name)
    (site / "cat.png").write_bytes(photo)
    _write_chat(site / "models" / "chat", chat, chat_name)
    _write_minilm(site / "models" / "minilm")
    _write_resnet(site / "models" / "resnet")


def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's errors share no narrower base
        raise pyweb.ModelError(f"{repository} cannot be fetched: {error}") from error


def _write_chat(folder: Path, files: list[Path], name: str) -> None:
    folder.mkdir(parents=True)
    for path in files:
        shutil.copyfile(path, folder / path.name)
    index = {"name": name, "files": [path.name for path in files]}
    (folder / "index.json").write_text(json.dumps(index), "utf-8")


def _write_minilm(folder: Path) -> None:
    folder.mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(_download(_MINILM, name), folder / Path(name).name)
    _export(folder, {"batch_size": Range(1, 1), "sequence_length": Range(1, 256)})


def _write_resnet(folder: Path) -> None:
    folder.mkdir()
    onnx.save(resnet18(_download(_RESNET, "model.safetensors")), folder / "model.onnx")
    names = json.loads(_download(_IMAGENET_LABELS, "config.json").read_bytes())["id2label"]
    labels = [names[str(number)].split(",")[0] for number in range(len(names))]
    (folder / "labels.json").write_text(json.dumps(labels), "utf-8")
    _export(folder, {})


def _export(folder: Path, ranges: Mapping[str, Range]) -> None:
    """Exports the `model.onnx` in a folder to `export/` beside it."""
    exporter, target = (
        Exporter.open(folder / "model.onnx", pyweb.SessionOptions()),
        folder / "export",
    )
    target.mkdir()
    exporter.write(
        lambda name, data: (target / name).write_bytes(data),
        samples=lambda: [generated_feeds(exporter.inputs, {})],
        ranges=ranges,
    )
