"""Downloads on the desktop. Each ends in a private file, which is mapped."""

import posixpath
import re
from pathlib import Path, PurePosixPath
from typing import IO

import httpx2
from tqdm.auto import tqdm

from pyweb._waiting import wait
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob, Bytes, LocalFile, mapped, unnamed_file
from pyweb.sources.source import Missing, Progress, Source, beside

_ABSENT = (403, 404)  # an object store answers with the former
_PATIENCE = 120  # seconds without a byte from the server
_HUB_REVISION = re.compile(r"(://[^/]+/(?:[^/?]+/){2,3}?resolve/)[^/?]+/")


class Url(Source):
    """A model at an HTTP address. On a hub, its external data comes from the model's commit."""

    def __init__(self, url: str, progress: Progress | None) -> None:
        super().__init__(url)
        self._progress = progress

    async def _open(self, location: str | None) -> Blob:
        url = self.name if location is None else beside(str(self.origin), location)
        return await self._open_at(location, url)

    async def _open_at(self, location: str | None, url: str) -> Blob:
        try:
            with unnamed_file() as file:
                response = await wait(self._download, url, file)
                blob = Bytes(mapped(file))
        except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            kind = Missing if isinstance(error, FileNotFoundError) else ModelError
            raise kind(f"{url} cannot be downloaded: {str(error).rstrip('.')}.") from None
        if location is None:
            self.origin = _at_its_commit(url, response)
            self._redirected_to = str(response.url) if response.history else None
        elif response.headers.get("content-type", "").startswith("text/html"):
            raise Missing(f"{url} is an HTML page, not the model's weights.")
        return blob

    def _download(self, url: str, file: IO[bytes]) -> httpx2.Response:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=_PATIENCE) as response:
            _check(response)
            total = int(response.headers.get("content-length", 0)) or None
            hidden = True if self._progress else None  # with None, tqdm shows on a terminal only
            name = posixpath.basename(httpx2.URL(url).path)
            with tqdm(desc=name, total=total, unit="B", unit_scale=True, disable=hidden) as bar:
                loaded = 0
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    bar.update(response.num_bytes_downloaded - loaded)
                    loaded = response.num_bytes_downloaded
                    if self._progress:
                        self._progress(url, loaded, total)
        return response


def _check(response: httpx2.Response) -> None:
    """Raises unless the body is the file. httpx2 would pass on an encoding that it cannot undo."""
    if response.status_code != httpx2.codes.OK:
        is_absent = response.status_code in _ABSENT
        raise (FileNotFoundError if is_absent else OSError)(
            f"HTTP {response.status_code} {response.reason_phrase}"
        )
    accepted = response.request.headers.get_list("accept-encoding", split_commas=True)
    for encoding in response.headers.get_list("content-encoding", split_commas=True):
        if encoding.lower() not in ("", "identity", *accepted):
            raise OSError(f"its Content-Encoding is {encoding!r}, and not one of {accepted}")


def _at_its_commit(url: str, response: httpx2.Response) -> str:
    """Returns a hub's URL with the commit that answered in place of the branch."""
    for step in (*response.history, response):
        if re.fullmatch("[0-9a-f]{40}", commit := step.headers.get("x-repo-commit", "")):
            return _HUB_REVISION.sub(rf"\g<1>{commit}/", url, count=1)
    return url


class Hub(Source):
    """A model in a Hugging Face repository, kept in the hub's own cache.

    The first file decides on the commit, which all others then come from.
    """

    def __init__(self, name: str, repository: str, revision: str, file: str) -> None:
        super().__init__(name)
        self._repository, self._revision, self._file = repository, revision, PurePosixPath(file)

    async def _open(self, location: str | None) -> Blob:
        file = self._file if location is None else self._file.parent / location
        path = await wait(self._download, str(file))
        self._revision = path.parents[len(file.parts) - 1].name  # of snapshots/COMMIT/FILE
        self.origin = f"hf:{self._repository}@{self._revision}/{self._file}"
        return await wait(LocalFile, path)

    def _download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self._repository, file, revision=self._revision))
        except Exception as error:  # the hub's errors share no narrower base
            reason = " ".join(str(error).split())
            kind = Missing if _says_absent(error) else ModelError
            raise kind(f"hf:{self._repository}/{file} cannot be fetched: {reason}") from error


def _says_absent(error: Exception) -> bool:
    """Returns whether the hub's error means that there is no such file.

    In offline mode only the cache counts. A mirror answers with a status, which the client wraps.
    """
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        response = getattr(error.__cause__, "response", None)
        is_offline = isinstance(error.__cause__, errors.OfflineModeIsEnabled)
        return is_offline or getattr(response, "status_code", None) in _ABSENT
    return isinstance(error, errors.EntryNotFoundError)
