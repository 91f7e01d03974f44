"""The bytes of one file."""

import mmap
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import IO

from pyweb._logging import WARNING, Log
from pyweb.errors import ModelError

_KEPT_IN_MEMORY = 2**20  # bytes. Each map holds a descriptor, and a model may have many files.
_COPIED_AT_ONCE = 2**26  # bytes


class Blob(ABC):
    """Bytes that are read a range at a time, and need not be in memory."""

    size: int

    @abstractmethod
    async def read(self, start: int, end: int) -> memoryview: ...


class Bytes(Blob):
    """A blob in the address space, which is read in place. It may be a map of a file."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.size = len(data)
        self._data, self._view = data, memoryview(data)

    async def read(self, start: int, end: int) -> memoryview:
        return self._view[start:end]

    def release(self) -> None:
        """Gives back the memory of a map's pages that were read. They can be read again."""
        if isinstance(self._data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._data.madvise(mmap.MADV_DONTNEED)


class LocalFile(Bytes):
    """The content that a file had when it was opened.

    It is a private copy. A map of the file itself would show what others write to it later, and
    would kill the process if they truncated it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            with path.open("rb") as file:
                opened = os.fstat(file.fileno())
                if not opened.st_size:
                    raise ModelError(f"{str(path)!r} is empty.")
                data = _private_copy(file) if opened.st_size > _KEPT_IN_MEMORY else file.read()
                self._version = _version(opened)
                if _version(os.fstat(file.fileno())) != self._version:
                    raise ModelError(f"{str(path)!r} changed while it was read. Open it again.")
        except OSError as error:
            raise ModelError(f"{str(path)!r} cannot be read: {error.strerror}.") from None
        super().__init__(data)

    def has_changed(self) -> bool:
        """Returns whether the path no longer leads to the content that was opened."""
        try:
            return _version(self.path.stat()) != self._version
        except OSError:
            return True


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def scratch_folder() -> str:
    """Returns the folder for large temporary files. On many systems, /tmp is in memory."""
    is_usable = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if is_usable else tempfile.gettempdir()


def unnamed_file() -> IO[bytes]:
    """Returns a new file on disk, which the system removes once it is neither open nor mapped."""
    return tempfile.TemporaryFile(dir=scratch_folder())


def mapped(file: IO[bytes]) -> bytes | mmap.mmap:
    """Returns the content of a file that has just been written."""
    file.flush()
    if file.seek(0, os.SEEK_END) > _KEPT_IN_MEMORY:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    file.seek(0)
    return file.read()


def _private_copy(file: IO[bytes]) -> bytes | mmap.mmap:
    try:
        with unnamed_file() as copy:
            # Linux copies in the kernel, and on Btrfs, XFS or ZFS only shares the blocks.
            with suppress(AttributeError, OSError):
                while os.copy_file_range(file.fileno(), copy.fileno(), _COPIED_AT_ONCE):
                    pass
            shutil.copyfileobj(file, copy)  # whatever is left
            return mapped(copy)
    except OSError as error:
        advice = "Set TMPDIR to a folder with room for a copy"
        Log()(WARNING, "pyweb keeps %r in memory (%s). %s.", file.name, error.strerror, advice)
        file.seek(0)
        return file.read()
