"""What a caller may pass as a model, and the source that each form leads to."""

import os
import urllib.parse
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from pyweb._waiting import IN_BROWSER
from pyweb.errors import ModelError
from pyweb.sources.source import File, Memory, Progress, Source

CONFIG = "config.json"  # the file that stands for a folder of safetensors


@runtime_checkable
class Proto(Protocol):
    """A protobuf message, such as `onnx.ModelProto`, recognised without importing onnx."""

    def SerializeToString(self) -> bytes: ...


ModelLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Proto


def source_of(model: ModelLike | Source, progress: Progress | None) -> Source:
    """Returns the source for a path, a URL, an hf: name, bytes or a ModelProto.

    It reads nothing. A folder, or a repository, is opened by its config.json.
    """
    if isinstance(model, Source):
        return model
    if isinstance(model, str) and model.startswith(("http://", "https://", "hf:")):
        return _remote_source(model, progress)
    if isinstance(model, str | os.PathLike):
        return _local_source(Path(model), progress)
    if isinstance(model, bytes | bytearray | memoryview):
        return Memory(bytes(model))
    if isinstance(model, Proto):
        return Memory(model.SerializeToString())
    if isinstance(model, tuple) and list(map(type, model)) == [bytes, dict]:  # from a pickle
        return Memory(*model)
    raise ModelError(
        f"a {type(model).__name__} is not a model."
        " Pass a path, bytes, a ModelProto, a URL or hf:owner/repository/file."
    )


def _split_hub_name(name: str) -> tuple[str, str, str]:
    """Splits "hf:owner/repository@revision/path" into "owner/repository", "revision" and "path"."""
    parts = name.removeprefix("hf:").split("/", 2)
    if len(parts) == 2 or name.endswith("/"):  # a folder
        parts = f"{name.removeprefix('hf:').removesuffix('/')}/{CONFIG}".split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"{name!r} names no model. Write hf:owner/repository, and any /file.")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    return repository, revision or "main", parts[2]


def url_of(name: str) -> str:
    """Returns the download address of an hf: name. Any other name is returned as it is."""
    if not name.startswith("hf:"):
        return name
    repository, revision, file = map(urllib.parse.quote, _split_hub_name(name))
    return f"https://huggingface.co/{repository}/resolve/{revision}/{file}"


def _local_source(path: Path, progress: Progress | None) -> Source:
    if os.path.isfile(path / CONFIG):
        path /= CONFIG
    if IN_BROWSER:
        from pyweb.sources.browser import BrowserFile

        return BrowserFile(path, progress)
    return File(path)


def _remote_source(name: str, progress: Progress | None) -> Source:
    if IN_BROWSER:
        from pyweb.sources.browser import BrowserSource

        return BrowserSource(url_of(name), progress)
    from pyweb.sources.desktop import Hub, Url

    return Hub(name, *_split_hub_name(name)) if name.startswith("hf:") else Url(name, progress)
