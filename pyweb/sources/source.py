"""Where a model comes from, and with it the external data that lies beside it."""

import os
import posixpath
import tempfile
import urllib.parse
from abc import ABC, abstractmethod
from pathlib import Path, PureWindowsPath
from typing import Protocol, TypeAlias, runtime_checkable

from pyweb._waiting import wait
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, MappedFile


@runtime_checkable
class Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


ModelLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Proto


class Source(ABC):
    """The session keeps its source, in place of a copy of the weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._blobs: dict[str | None, Blob] = {}

    async def fetch(self, location: str | None = None) -> Blob:
        """The model itself, or the external data file at a location relative to it."""
        if location not in self._blobs:
            self._blobs[location] = await self._open(
                None if location is None else _inside(location)
            )
        return self._blobs[location]

    def check(self) -> None:
        for blob in self._blobs.values():
            blob.check()

    def release(self) -> None:
        for blob in self._blobs.values():
            blob.release()

    @abstractmethod
    async def _open(self, location: str | None) -> Blob: ...


def _inside(location: str) -> str:
    path = PureWindowsPath(location)  # knows both kinds of separator, and drives
    if path.anchor or ".." in path.parts or not path.parts or "\0" in location:
        raise ModelError(f"the external data {location!r} is not inside the model's folder.")
    return path.as_posix()


class _Memory(Source):
    def __init__(self, data: bytes) -> None:
        super().__init__("the model")
        self._data = data

    async def _open(self, location: str | None) -> Blob:
        if location is not None:
            raise ModelError(
                f"the model keeps weights in {location!r}, which bytes have no folder to look in."
                " Pass the model's path."
            )
        return Blob(self._data)


class _File(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(repr(str(path)))
        self._path = path

    async def _open(self, location: str | None) -> Blob:
        return MappedFile(self._path if location is None else self._path.parent / location)


class _Url(Source):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._folder = tempfile.TemporaryDirectory(prefix="pyweb-", ignore_cleanup_errors=True)

    async def _open(self, location: str | None) -> Blob:
        url = self.name
        if location is not None:
            url = urllib.parse.urljoin(url, urllib.parse.quote(location))
        path = Path(self._folder.name, str(len(self._blobs)))
        await wait(_download, url, path)
        return MappedFile(path) if path.stat().st_size else Blob(b"")


def _download(url: str, path: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlretrieve

    from tqdm.auto import tqdm

    with tqdm(desc=posixpath.basename(url), unit="B", unit_scale=True, disable=None) as bar:

        def report(blocks: int, block_size: int, total: int) -> None:
            bar.total = total if total > 0 else None
            bar.update(blocks * block_size - bar.n)

        try:
            urlretrieve(url, path, report)
        except (OSError, HTTPException, ValueError) as error:
            raise ModelError(f"{url} cannot be downloaded: {error}.") from None


class _Hub(Source):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        parts = name.removeprefix("hf:").split("/", 2)
        if len(parts) < 3 or not all(parts):
            raise ModelError(f"{name!r} names no file. Write hf:owner/repository/path.onnx.")
        self._repository, self._file = "/".join(parts[:2]), parts[2]

    async def _open(self, location: str | None) -> Blob:
        file = self._file
        if location is not None:
            file = posixpath.join(posixpath.dirname(file), location)
        return MappedFile(await wait(self._download, file))

    def _download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self._repository, file))
        except Exception as error:  # the hub's errors share no narrower base
            reason = " ".join(str(error).split())
            raise ModelError(f"hf:{self._repository}/{file} cannot be fetched: {reason}") from error


def source_of(model: ModelLike) -> Source:
    if isinstance(model, str) and model.startswith(("http://", "https://")):
        return _Url(model)
    if isinstance(model, str) and model.startswith("hf:"):
        return _Hub(model)
    if isinstance(model, str | os.PathLike):
        return _File(Path(model))
    if isinstance(model, bytes | bytearray | memoryview):
        return _Memory(bytes(model))
    if isinstance(model, Proto):
        return _Memory(model.SerializeToString())
    raise ModelError(
        f"a {type(model).__name__} is not a model."
        " Pass a path, bytes, a ModelProto, a URL or hf:owner/repository/file."
    )
