"""Downloads on the desktop. Each ends in a mapped file."""

import mmap
import posixpath
import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from tqdm.auto import tqdm

from pyweb._waiting import wait
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, Mapped, MappedFile
from pyweb.sources.source import Progress, Source, beside, checked_location

_CHUNK = 2**18  # bytes


class Url(Source):
    """A model at an HTTP address.

    It is downloaded into files that have no name, which the system removes with their last map.
    Windows would refuse to delete a named file while it is mapped.
    """

    def __init__(self, url: str, progress: Progress | None) -> None:
        super().__init__(url)
        self._progress = progress
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    async def path(self) -> Path:
        """Saves a copy of the model and its external data, which lives as long as this source."""
        self._copy = self._copy or tempfile.TemporaryDirectory(prefix="pyweb-")
        model = Path(self._copy.name, f"{Path(self._copy.name).name}.onnx")
        for location, blob in self._blobs.items():
            path = model if location is None else model.parent / checked_location(location)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(await blob.read(0, blob.size))
        return model

    async def _open(self, location: str | None) -> Blob:
        url = self.name if location is None else beside(self.name, location)
        with tempfile.TemporaryFile() as file:
            try:
                kind = await wait(self._download, url, file)
            except (OSError, HTTPException, ValueError) as error:
                raise ModelError(f"{url} cannot be downloaded: {error}.") from None
            if location is not None and kind == "text/html":
                raise ModelError(f"{url} is an HTML page, not the model's weights.")
            if not file.tell():
                return Bytes(b"")
            file.flush()
            return Mapped(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def _download(self, url: str, file: IO[bytes]) -> str:
        """Writes the content of `url` to `file`, and returns its type."""
        hidden = True if self._progress else None  # with None, tqdm shows on a terminal only
        name = posixpath.basename(url)
        with urlopen(url) as response:
            total = response.length or None
            with tqdm(desc=name, total=total, unit="B", unit_scale=True, disable=hidden) as bar:
                while chunk := response.read(_CHUNK):
                    bar.update(file.write(chunk))
                    if self._progress:
                        self._progress(url, file.tell(), total)
            if response.length:
                raise OSError(f"it is incomplete, with {file.tell()} of {total} bytes")
            return str(response.headers.get_content_type())


class Hub(Source):
    """A model in a Hugging Face repository, kept in the hub's own cache."""

    def __init__(self, repository: str, file: str) -> None:
        super().__init__(f"hf:{repository}/{file}")
        self._repository, self._file = repository, file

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
