"""Downloads on the desktop. Each ends in a mapped file."""

import os
import posixpath
import shutil
import tempfile
import weakref
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlretrieve

from tqdm.auto import tqdm

from pyweb._waiting import wait
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, MappedFile
from pyweb.sources.source import Progress, Source, beside


def _remove(folder: str, *, owner: int) -> None:
    """Removes a folder, unless this is a forked child of the process that still uses it."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Url(Source):
    """A model at an HTTP address, downloaded into a folder that lives as long as this source."""

    def __init__(self, url: str, progress: Progress | None) -> None:
        super().__init__(url)
        self._progress = progress
        self._folder = tempfile.mkdtemp(prefix="pyweb-")
        weakref.finalize(self, _remove, self._folder, owner=os.getpid())

    async def _open(self, location: str | None) -> Blob:
        url = self.name if location is None else beside(self.name, location)
        path = Path(self._folder, str(len(self._blobs)))
        kind = await wait(self._download, url, path)
        if location is not None and kind == "text/html":
            raise ModelError(f"{url} is an HTML page, not the model's weights.")
        return MappedFile(path) if path.stat().st_size else Bytes(b"")

    def _download(self, url: str, path: Path) -> str:
        """Saves `url` to `path`, and returns its content type."""
        hidden = True if self._progress else None  # with None, tqdm shows on a terminal only
        with tqdm(desc=posixpath.basename(url), unit="B", unit_scale=True, disable=hidden) as bar:

            def report(blocks: int, block_size: int, size: int) -> None:
                bar.total = total = size if size > 0 else None
                loaded = min(blocks * block_size, total or blocks * block_size)
                bar.update(loaded - bar.n)
                if self._progress:
                    self._progress(url, loaded, total)

            try:
                return urlretrieve(url, path, report)[1].get_content_type()
            except (OSError, HTTPException, ValueError) as error:
                raise ModelError(f"{url} cannot be downloaded: {error}.") from None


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
