"""Redirects standard error at its descriptor, where drivers and other C libraries write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any


@contextmanager
def standard_error_into(file: IO[Any]) -> Iterator[None]:
    """Sends all that the process writes to standard error into a file, during a block."""
    original = os.dup(2)
    try:
        os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
