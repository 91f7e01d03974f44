"""The bytes of one file."""

import mmap
import os
from abc import ABC, abstractmethod
from pathlib import Path

from pyweb.errors import ModelError


class Blob(ABC):
    """Bytes that are read a range at a time, and need not be in memory."""

    size: int

    @abstractmethod
    async def read(self, start: int, end: int) -> memoryview: ...


class Bytes(Blob):
    """A blob in the address space, which is read in place."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.size = len(data)
        self._view = memoryview(data)

    async def read(self, start: int, end: int) -> memoryview:
        return self._view[start:end]


class Mapped(Bytes):
    """A map of a file, of which the system loads only the pages that are read."""

    def __init__(self, data: mmap.mmap) -> None:
        super().__init__(data)
        self._map = data

    def release(self) -> None:
        """Gives back the memory of the pages that were read. They can be read again."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


class MappedFile(Mapped):
    """A map of a file that has a name, and so may be rewritten by others."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            with path.open("rb") as file:
                self._opened = os.fstat(file.fileno())
                if not self._opened.st_size:
                    raise ModelError(f"{str(path)!r} is empty.")
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise ModelError(f"{str(path)!r} cannot be read: {error.strerror}.") from None
        super().__init__(data)

    def check(self) -> None:
        """Raises `ModelError` if the file was rewritten since it was opened."""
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
