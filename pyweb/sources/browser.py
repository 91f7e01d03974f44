"""Sources in the browser. Their bytes stay outside Python's heap, which never shrinks."""

import posixpath
import sys
from collections.abc import Mapping
from typing import Any

from pyodide.ffi import JsException

from pyweb._javascript import load_module
from pyweb._logging import WARNING, Log
from pyweb._waiting import promised
from pyweb.errors import ModelError
from pyweb.sources.blob import Blob
from pyweb.sources.source import Progress, Source, beside

_js = load_module("pyweb.sources")
_QUIET_BYTES = 2**22  # a smaller download is not worth a line of progress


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


class BrowserSource(Source):
    """A model in the browser. `model` and each `external` file is a URL, a Blob or a buffer."""

    def __init__(
        self, model: Any, progress: Progress | None, external: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(model if isinstance(model, str) else getattr(model, "name", "the model"))
        self._model = model
        self._external = external or {}
        self._progress = progress or _ProgressLine()
        self._downloads: dict[str, _JsBlob] = {}

    async def _open(self, location: str | None) -> Blob:
        where = self._model if location is None else self._external.get(location)
        if location is not None and where is None:
            if not isinstance(self._model, str):
                raise ModelError(f"the model keeps weights in {location!r}, which was not given.")
            where = beside(self._model, location)
        if not isinstance(where, str):
            return _JsBlob(location or self.name, _js.wrap(where))

        def report(loaded: int, total: int) -> None:
            self._progress(where, loaded, total or None)

        try:
            file = await promised(_js.download, where, report)
        except JsException as error:
            raise ModelError(f"{where} cannot be downloaded: {error.message}.") from None
        if location is not None and file.blob.type.startswith("text/html"):
            raise ModelError(f"{where} is an HTML page, not the model's weights.")
        self._downloads[where] = _JsBlob(where, file)
        return self._downloads[where]

    def versions(self) -> list[tuple[str, Any]]:
        """Returns each URL that has been downloaded, with the headers that tell its version."""
        return [(url, blob.file.version.to_py()) for url, blob in self._downloads.items()]

    async def conclude(self, valid: bool) -> None:
        """Caches the downloads if the model is valid, and evicts them if it is not."""
        for url, blob in self._downloads.items():
            if not valid:
                await promised(_js.forget, url)
            elif reason := await promised(_js.keep, url, blob.file):
                Log()(WARNING, "pyweb cannot cache %s, and will download it again: %s.", url, reason)


class _ProgressLine:
    """Prints progress on one line, which a notebook overwrites, in steps of 5% or 10 MB."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, url: str, loaded: int, total: int | None) -> None:
        done = f"{loaded * 20 // total * 5}%" if total else f"{loaded // 10**7 * 10} MB"
        line = f"\r{posixpath.basename(url)}: {done}" + ("\n" if loaded == total else "")
        if (total or loaded) > _QUIET_BYTES and line != self._shown:
            self._shown = line
            sys.stdout.write(line)
