"""Tracks the current origin: the part of the model that a new tensor or guard belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Arithmetic operators take no extra argument, so the origin is a context variable, which is local
# to one thread or task.
_origin: ContextVar[int | None] = ContextVar("origin", default=None)

current_origin = _origin.get


@contextmanager
def set_origin(origin: int | None) -> Iterator[None]:
    """Sets the origin, an index into the function's origins, of all that the block creates."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)
