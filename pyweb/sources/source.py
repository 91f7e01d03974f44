"""Where a model comes from, and with it the external data that lies beside it."""

import urllib.parse
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, MappedFile

Progress = Callable[[str, int, int | None], object]  # a URL, the bytes so far, and their total


class Source(ABC):
    """The session keeps its source, in place of a copy of the weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.origin: object = name  # from which another process can open the same model
        self._blobs: dict[str | None, Blob] = {}

    async def fetch(self, location: str | None = None) -> Blob:
        """The model itself, or the external data file at a location relative to it."""
        if location not in self._blobs:
            self._blobs[location] = await self._open(
                None if location is None else _inside(location)
            )
        return self._blobs[location]

    async def conclude(self, valid: bool) -> None:  # noqa: B027
        """Told once whether what was fetched is a model, and so worth keeping."""

    def check(self) -> None:
        for file in self.files():
            file.check()

    def release(self) -> None:
        for file in self.files():
            file.release()

    def files(self) -> list[MappedFile]:
        return [blob for blob in self._blobs.values() if isinstance(blob, MappedFile)]

    @abstractmethod
    async def _open(self, location: str | None) -> Blob: ...


def _inside(location: str) -> str:
    path = PureWindowsPath(location)  # knows both kinds of separator, and drives
    if path.anchor or ".." in path.parts or not path.parts or "\0" in location:
        raise ModelError(f"the external data {location!r} is not inside the model's folder.")
    return path.as_posix()


def beside(url: str, location: str) -> str:
    return urllib.parse.urljoin(url, urllib.parse.quote(location))


class Memory(Source):
    def __init__(self, data: bytes) -> None:
        super().__init__("the model")
        self._data = self.origin = data

    async def _open(self, location: str | None) -> Blob:
        if location is not None:
            raise ModelError(
                f"the model keeps weights in {location!r}, which bytes have no folder to look in."
                " Pass the model's path."
            )
        return Bytes(self._data)


class File(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(repr(str(path)))
        self._path, self.origin = path, path.absolute()

    async def _open(self, location: str | None) -> Blob:
        return MappedFile(self._path if location is None else self._path.parent / location)
