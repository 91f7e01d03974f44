"""Where a session's model lies."""

from pathlib import Path

from pyweb._waiting import block
from pyweb.diagnostics.explain import Session
from pyweb.sources.blob import MappedFile


def local_path(session: Session) -> Path | None:
    """The file that a path, a URL or a hub name led to, for as long as the session lives."""
    blob = block(session._engine.source.fetch())
    return blob.path if isinstance(blob, MappedFile) else None


def local_files(session: Session) -> list[Path]:
    """That file, and those of its external data."""
    return [file.path for file in session._engine.source.files()]
