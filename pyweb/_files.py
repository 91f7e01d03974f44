"""Replaces a file so that nobody sees half of it. Everything that pyweb saves goes through this.

The new content is written as a draft in a private folder beside the file, and is then renamed. The
writer holds a lock in that folder. A folder whose lock is free was left by a killed process, and
the next save beside it removes it.
"""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".draft-pyweb-"
_own_folders: set[str] = set()  # on some file systems, a process is never blocked by its own locks


def _lock(descriptor: int, *, wait: bool = True) -> bool:
    """Locks a file until it is closed. Returns False if it is taken, or if there are no locks."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except (ImportError, AttributeError, OSError):  # Pyodide has the module, but no flock
        return False
    return True


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Locks a folder against other writers, for a change that depends on its current content."""
    with ExitStack() as held:
        with suppress(PermissionError):  # Windows cannot open a folder
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            _lock(descriptor)
        yield


def _remove_if_abandoned(folder: Path) -> None:
    lock = folder / "lock"
    if sys.platform == "win32":
        lock.unlink()  # which is refused while its writer has it open
        shutil.rmtree(folder)
    elif not lock.exists():
        folder.rmdir()
    else:
        with lock.open("r+b") as file:
            if _lock(file.fileno(), wait=False):
                _remove(folder)


def _remove(folder: Path) -> None:
    """Removes a draft folder. The lock goes last, so that an interrupted removal is recognised."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yields an empty temporary folder within `parent`, and removes any that were abandoned."""
    for other in parent.glob(f"{_PREFIX}*"):
        if other.name not in _own_folders and not other.is_symlink():
            with suppress(OSError):
                _remove_if_abandoned(other)
    while True:
        with ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            _own_folders.add(folder.name)
            cleanup.callback(_own_folders.discard, folder.name)
            cleanup.callback(_remove, folder)
            try:
                _lock(cleanup.enter_context((folder / "lock").open("wb")).fileno())
                (folder / "new").mkdir()
            except FileNotFoundError:  # another writer removed it before it was locked
                continue
            yield folder / "new"
            return


def destination(path: Path) -> Path:
    """Returns where a path leads. Unlike `Path.resolve`, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def replace_file(target: Path, draft: Path, *, keep_hard_links: bool = False) -> None:
    """Gives `target` the content of `draft`. A link is followed; a file keeps its mode and owner.

    What a rename cannot replace is written in place: a pipe, another user's file, or with
    `keep_hard_links` a file that has other names. Without it, those names keep the old content.
    """
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    must_stay = old and (not stat.S_ISREG(old.st_mode) or (keep_hard_links and old.st_nlink > 1))
    if must_stay or not _rename(draft, destination(target), old):
        _overwrite(target, draft)


def _rename(draft: Path, target: Path, old: os.stat_result | None) -> bool:
    """Renames the draft to the target. Returns False if the system refuses."""
    if sys.platform != "emscripten":  # JupyterLite's drive would read and store the file again
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
    try:
        new = draft.stat()
        if old and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
        if old and old.st_mode != new.st_mode:
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EXDEV, errno.EBUSY):
            return False
        raise
    return True


def _overwrite(target: Path, draft: Path) -> None:
    with draft.open("rb") as source, target.open("ab") as sink:
        if target.is_file():
            _lock(sink.fileno())
            sink.truncate(0)
        shutil.copyfileobj(source, sink)


@contextmanager
def drafting(target: Path, *, keep_hard_links: bool = False) -> Iterator[Path]:
    """Yields a path in an empty folder. What is written there replaces `target` at the end."""
    parent = destination(target).parent
    if target.exists() and not (target.is_file() and os.access(parent, os.W_OK)):
        parent = Path(tempfile.gettempdir())
    with draft_folder(parent) as folder:
        yield folder / target.name
        replace_file(target, folder / target.name, keep_hard_links=keep_hard_links)


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """Yields an open file. What is written to it replaces `target` at the end."""
    with drafting(target) as draft, draft.open("wb") as file:
        yield file
