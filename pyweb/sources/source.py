"""Where a model comes from, and with it the external data that lies beside it."""

import urllib.parse
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, Mapped, MappedFile

Progress = Callable[[str, int, int | None], object]  # a URL, the bytes so far, and their total


class Source(ABC):
    """Opens a model's file and its external data. A session keeps it instead of the weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.origin: object = name  # what another process passes to open the same model
        self._blobs: dict[str | None, Blob] = {}

    async def fetch(self, location: str | None = None) -> Blob:
        """Returns the model's file, or the external data file at a `location` relative to it."""
        if location not in self._blobs:
            self._blobs[location] = await self._open(
                None if location is None else checked_location(location)
            )
        return self._blobs[location]

    async def conclude(self, valid: bool) -> None:  # noqa: B027
        """Learns whether what was fetched is a valid model, and so worth caching."""

    def announce(self, text: str) -> None:  # noqa: B027
        """Learns what slow work its session is doing, and with "" that this has ended."""

    def check(self) -> None:
        """Raises `ModelError` if a mapped file was rewritten since it was opened."""
        for file in self.files():
            file.check()

    def release(self) -> None:
        """Gives back the memory that reading the mapped files has taken."""
        for blob in self._blobs.values():
            if isinstance(blob, Mapped):
                blob.release()

    async def path(self) -> Path | None:
        """Returns the model as a file that another program can open, unless it is in memory."""
        blob = await self.fetch()
        return blob.path if isinstance(blob, MappedFile) else None

    @property
    def size(self) -> int:
        """The bytes that have been fetched so far."""
        return sum(blob.size for blob in self._blobs.values())

    @property
    def locations(self) -> list[str]:
        """Those of the external data files that have been fetched."""
        return [location for location in self._blobs if location is not None]

    def files(self) -> list[MappedFile]:
        """Returns the files on disk that have been opened so far."""
        return [blob for blob in self._blobs.values() if isinstance(blob, MappedFile)]

    @abstractmethod
    async def _open(self, location: str | None) -> Blob: ...


def checked_location(location: str) -> str:
    """Returns a location with forward slashes, or raises if it leaves the model's folder."""
    path = PureWindowsPath(location)  # knows both kinds of separator, and drives
    if path.anchor or ".." in path.parts or not path.parts or "\0" in location:
        raise ModelError(f"the external data {location!r} is not inside the model's folder.")
    return path.as_posix()


def beside(url: str, location: str) -> str:
    """Returns the URL of the file at `location`, relative to the model at `url`."""
    return urllib.parse.urljoin(url, urllib.parse.quote(location))


class Memory(Source):
    """A model that was passed as bytes. It can have no external data."""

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
    """A model on disk, with its external data in the same folder or below."""

    def __init__(self, path: Path) -> None:
        super().__init__(repr(str(path)))
        self._path, self.origin = path, path.absolute()

    async def _open(self, location: str | None) -> Blob:
        return MappedFile(self._path if location is None else self._path.parent / location)
