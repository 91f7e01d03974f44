"""Sources in the browser. Their bytes stay outside Python's heap, which never shrinks."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import js
from pyodide.ffi import JsException, to_js

from pyweb._javascript import load_module
from pyweb._logging import WARNING, Log
from pyweb._waiting import promised
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob
from pyweb.sources.notebook import QUIET_BYTES, ProgressLine, StatusLine
from pyweb.sources.source import File, Missing, Progress, Source, beside

_js = load_module("pyweb.sources")
_PIECE = 2**22  # bytes of a file that are in the heap at once


class _JsBlob(Blob):
    """A JavaScript Blob. `file` is what `download` or `wrap` in browser.js returns."""

    def __init__(self, name: str, file: Any) -> None:
        self.size = int(file.blob.size)
        self.file = file
        self._name = name

    async def read(self, start: int, end: int) -> memoryview:
        try:
            data = await promised(_js.read, self.file, start, end)
        except JsException as error:
            raise ModelError(f"{self._name} can no longer be read: {error.message}") from None
        return memoryview(data.to_memoryview())


class _JsBytes(Blob):
    """A Uint8Array. Unlike a Blob, it can be read where Python cannot block."""

    def __init__(self, array: Any) -> None:
        self.size, self._array = int(array.length), array

    async def read(self, start: int, end: int) -> memoryview:
        return memoryview(self._array.subarray(start, end).to_memoryview())


class _Announcing(Source):
    """A source that tells a notebook about slow work, unless the caller follows the progress."""

    def _report_to(self, progress: Progress | None) -> None:
        self._progress = progress or ProgressLine()
        self._status = None if progress else StatusLine()

    def announce(self, text: str) -> None:
        if self._status and self.size > QUIET_BYTES:
            self._status(text)


class BrowserFile(_Announcing, File):
    """A model in Pyodide's file system. It is copied, as JupyterLite's drive cannot map a file."""

    def __init__(self, path: Path, progress: Progress | None) -> None:
        super().__init__(path)
        self._report_to(progress)

    async def _open(self, location: str | None) -> Blob:
        path = self._path_of(location)
        try:
            with path.open("rb") as file:
                if not (size := file.seek(0, 2)):
                    raise ModelError(f"{str(path)!r} is empty.")
                array = js.Uint8Array.new(size)
                for start in range(file.seek(0), size, _PIECE):
                    array.subarray(start, start + _PIECE).assign(file.read(_PIECE))
                    self._progress(str(path), min(start + _PIECE, size), size)
        except OSError as error:
            kind = Missing if isinstance(error, FileNotFoundError) else ModelError
            raise kind(f"{str(path)!r} cannot be read: {error.strerror}.") from None
        return _JsBytes(array)


class BrowserSource(_Announcing):
    """A model in the browser. `model` and each `external` file is a URL, a Blob or a buffer."""

    def __init__(
        self,
        model: Any,
        progress: Progress | None,
        external: Mapping[str, Any] | None = None,
        *,
        uses_cache: bool = True,
    ) -> None:
        super().__init__(model if isinstance(model, str) else getattr(model, "name", "the model"))
        self._model = model
        self._external = external or {}
        self._uses_cache = uses_cache
        self._report_to(progress)
        self._given_for: dict[str, str] = {}
        self._downloads: dict[str, Any] = {}  # what `download` in browser.js returned, by URL

    def _given(self, location: str) -> Any:
        """Returns the file that was given for a location. A chosen file has lost its folder."""
        if isinstance(self._model, str):
            return self._external.get(location)
        name = location if location in self._external else posixpath.basename(location)
        if self._given_for.setdefault(name, location) != location:
            return None  # another location has taken that file
        return self._external.get(name)

    async def _open(self, location: str | None) -> Blob:
        return await self._open_at(location, None)

    async def _open_at(self, location: str | None, url: str | None) -> Blob:
        where = self._model if location is None else self._given(location)
        if location is not None and where is None:
            if not isinstance(self._model, str):
                raise Missing(f"the model keeps weights in {location!r}, which was not given.")
            where = beside(self._model, location)
        if not isinstance(where, str):
            return _JsBlob(location or self.name, _js.wrap(where))

        def report(loaded: int, total: int) -> None:
            self._progress(where, loaded, total or None)

        first = next(iter(self._downloads.values()), None)
        options = to_js(
            {"usesCache": self._uses_cache, "first": first, "address": url},
            dict_converter=js.Object.fromEntries,
        )
        try:
            file = await promised(_js.download, where, report, options)
        except JsException as error:
            # Offline, the stored copy has all the files that there were.
            is_absent = self.is_offline or error.message.startswith(("HTTP 403", "HTTP 404"))
            kind = Missing if is_absent else ModelError
            raise kind(f"{where} cannot be downloaded: {error.message}.") from None
        if location is not None and file.blob.type.startswith("text/html"):
            raise Missing(f"{where} is an HTML page, not the model's weights.")
        self._downloads[where] = file
        if location is None and not file.isOffline and file.finalUrl != where:
            self._redirected_to = file.finalUrl
        if self.is_offline and first is None:
            Log()(WARNING, "pyweb cannot reach %s, and uses the browser's stored copy.", where)
        return _JsBlob(where, file)

    @property
    def is_offline(self) -> bool:
        """Whether the files are stored copies that their server could not be asked about."""
        return any(file.isOffline for file in self._downloads.values())

    def versions(self) -> list[dict[str, Any]]:
        """Returns the URL and the version of each file that has been downloaded."""
        return [
            {"url": url, "version": file.version or "", "mayStore": file.mayStore}
            for url, file in self._downloads.items()
        ]

    async def conclude(self, valid: bool) -> None:
        """Stores the new downloads in place of the earlier ones, if they are a valid model."""
        if not (valid and self._uses_cache):
            return
        new = {url: file for url, file in self._downloads.items() if not file.isStored}
        for url in new:  # all at first, so that a new graph is never stored beside old weights
            await promised(_js.forget, url)
        for url, file in new.items():
            if file.mayStore and (reason := await promised(_js.keep, url, file)):
                Log()(
                    WARNING, "pyweb cannot cache %s, and will download it again: %s.", url, reason
                )
