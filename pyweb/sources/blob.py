"""Bytes that weights are read from in place."""

import mmap
import os
from pathlib import Path

from pyweb.errors import ModelError


class Blob:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.view = memoryview(data)

    def check(self) -> None:
        """Raise if the bytes are no longer those that were opened."""

    def release(self) -> None:
        """Give back the memory of what has been read. It can be read again."""


class MappedFile(Blob):
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            with path.open("rb") as file:
                self._opened = os.fstat(file.fileno())
                if not self._opened.st_size:
                    raise ModelError(f"{str(path)!r} is empty.")
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise ModelError(f"{str(path)!r} cannot be read: {error.strerror}.") from None
        super().__init__(self._map)

    def check(self) -> None:
        # A file that was deleted or replaced stays intact under the map. One that was rewritten
        # does not, and reading past its new end would kill the process.
        try:
            now, then = self.path.stat(), self._opened
        except OSError:
            return
        changed = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
        if changed and os.path.samestat(now, then):
            raise ModelError(
                f"{str(self.path)!r} was rewritten after the session opened it."
                " Create a new session."
            )

    def release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
