"""Where a model comes from, and with it the external data that lies beside it."""

import contextlib
import os
import tempfile
import urllib.parse
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath

from pyweb._files import destination
from pyweb._waiting import wait
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, LocalFile, scratch_folder

Progress = Callable[[str, int, int | None], object]  # a URL, the bytes so far, and their total

_HUB_REPOSITORIES = ("models--", "datasets--", "spaces--")


class Missing(Exception):
    """What `Source._open` raises for a file that does not exist, as opposed to one that fails."""


class Source(ABC):
    """Opens a model's file and its external data. A session keeps it instead of the weights.

    What has been fetched never changes, whatever happens where it came from.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.origin: object = name  # what another process passes to open the same model
        self._blobs: dict[str | None, Blob] = {}
        self._redirected_to: str | None = None  # the URL that the model's own file came from
        self._saved: tempfile.TemporaryDirectory[str] | None = None

    async def fetch(self, location: str | None = None) -> Blob:
        """Returns the model's file, or the external data file at a `location` relative to it."""
        try:
            return await self._fetched(location)
        except Missing as error:
            raise ModelError(str(error)) from error.__cause__

    async def find(self, location: str) -> Blob | None:
        """Returns a file beside the model, or None if there is none. Any other failure raises."""
        try:
            return await self._fetched(location)
        except Missing:
            return None

    async def _fetched(self, location: str | None) -> Blob:
        if location not in self._blobs:
            self._blobs[location] = await self._open(
                None if location is None else checked_location(location)
            )
        return self._blobs[location]

    async def fetch_shipped(self, location: str) -> Blob:
        """Returns a file of an export. After a redirect it is first looked for where that led.

        A host such as the Hugging Face hub redirects each file to a place of its own.
        """
        if self._redirected_to and location not in self._blobs:
            address = beside(self._redirected_to, checked_location(location))
            with contextlib.suppress(Missing, ModelError):
                self._blobs[location] = await self._open_at(location, address)
        return await self.fetch(location)

    async def _open_at(self, location: str, url: str) -> Blob:
        """Opens external data at another URL. A source that can be redirected implements this."""
        raise NotImplementedError

    async def conclude(self, valid: bool) -> None:  # noqa: B027
        """Is told whether what was fetched is a valid model, and so worth caching."""

    def announce(self, text: str) -> None:  # noqa: B027
        """Reports the slow work that its session is doing.

        An empty text means that it has ended.
        """

    def release(self) -> None:
        """Gives back the memory that reading the mapped files has taken."""
        for blob in self._blobs.values():
            if isinstance(blob, Bytes):
                blob.release()

    async def path(self) -> Path:
        """Returns the model as a file that another program can open. It may be a `saved_copy`."""
        model = await self.fetch()
        if isinstance(model, LocalFile) and not self._has_changed():
            return model.path
        return await self.saved_copy()

    async def saved_copy(self) -> Path:
        """Saves the model and its external data in a folder that lives as long as this source."""
        folder = self._saved or tempfile.TemporaryDirectory(prefix="pyweb-", dir=scratch_folder())
        model = Path(folder.name, f"{Path(folder.name).name}.onnx")  # a name that no data has
        if not self._saved:
            for location, blob in self._blobs.items():
                path = model if location is None else model.parent / checked_location(location)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(await blob.read(0, blob.size))
            self.release()
            self._saved = folder
        return model

    async def current_origin(self) -> object:
        """Returns `origin`, or if the files have changed, the bytes of the model and its data."""
        if not self._has_changed():
            return self.origin
        contents = {name: bytes(await x.read(0, x.size)) for name, x in self._blobs.items()}
        return contents.pop(None), contents

    def _has_changed(self) -> bool:
        return any(file.has_changed() for file in self.files())

    @property
    def file_name(self) -> str:
        """The last part of the model's path or URL."""
        if isinstance(self.origin, Path):
            return self.origin.name
        return urllib.parse.unquote(urllib.parse.urlsplit(self.name).path.rpartition("/")[2])

    @property
    def size(self) -> int:
        """The bytes that have been fetched so far."""
        return sum(blob.size for blob in self._blobs.values())

    @property
    def locations(self) -> list[str]:
        """The locations of the external data files that have been fetched."""
        return [location for location in self._blobs if location is not None]

    def files(self) -> list[LocalFile]:
        """Returns the files on disk that have been opened so far."""
        return [blob for blob in self._blobs.values() if isinstance(blob, LocalFile)]

    @abstractmethod
    async def _open(self, location: str | None) -> Blob: ...


def checked_location(location: str) -> str:
    """Returns a location with forward slashes, or raises if it leaves the model's folder."""
    path = PureWindowsPath(location)  # knows both kinds of separator, and drives
    if path.anchor or ".." in path.parts or not path.parts or "\0" in location:
        raise ModelError(f"the external data {location!r} is not inside the model's folder.")
    return path.as_posix()


def beside(url: str, location: str) -> str:
    """Returns the URL of the file at `location`, relative to the model at `url`.

    It has the same query, which may hold a token or name a version.
    """
    found = urllib.parse.urlsplit(urllib.parse.urljoin(url, urllib.parse.quote(location)))
    return found._replace(query=urllib.parse.urlsplit(url).query).geturl()


def external_path(model: Path, location: str) -> Path:
    """Returns the path of a model's external data. Raises if a link leads elsewhere.

    It may lie below the folder of the model, or below that of the file that the model is a link to.
    A snapshot in a Hugging Face cache may also link to its repository's blobs, and the cache's.
    """
    path, folder = model.parent / location, destination(model.parent)
    allowed = [folder, destination(model).parent]
    for x in folder.parents:
        if x.name == "snapshots" and x.parent.name.startswith(_HUB_REPOSITORIES):
            allowed += [x.parent / "blobs", x.parent.parent / "blobs"]
    if not any(map(destination(path).is_relative_to, allowed)):
        raise ModelError(
            f"the external data {location!r} is a link that leads out of the model's folder."
            " Put the file itself there."
        )
    if path.exists() and not path.is_file():
        raise ModelError(f"the external data {location!r} is no regular file.")
    return path


class Memory(Source):
    """A model that was passed as bytes, or that a pickle holds together with its external data."""

    def __init__(self, data: bytes, external: Mapping[str, bytes] | None = None) -> None:
        super().__init__("the model")
        self._contents = {checked_location(k): x for k, x in (external or {}).items()}
        self._data = data
        self.origin = (data, external) if external else data

    @property
    def file_name(self) -> str:
        """The name of any file that it came with, which tells how a split model's are named."""
        return next(iter(self._contents), "")

    async def _open(self, location: str | None) -> Blob:
        if location is None:
            return Bytes(self._data)
        if location not in self._contents:
            raise Missing(
                f"the model keeps weights in {location!r}, which bytes have no folder to look in."
                " Pass the model's path."
            )
        return Bytes(self._contents[location])


class File(Source):
    """A model on disk, with its external data in the same folder or below."""

    def __init__(self, path: Path) -> None:
        super().__init__(repr(str(path)))
        self._path, self.origin = path, path.absolute()

    def _path_of(self, location: str | None) -> Path:
        return self._path if location is None else external_path(self._path, location)

    async def _open(self, location: str | None) -> Blob:
        path = self._path_of(location)
        try:
            return await wait(LocalFile, path)
        except ModelError as error:
            raise (error if os.path.lexists(path) else Missing(str(error))) from None
