"""The current origin: the part of the model that a new tensor or guard belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Arithmetic is written with operators, which cannot be handed an origin. The variable belongs to
# one thread or task.
_origin: ContextVar[int | None] = ContextVar("origin", default=None)

current_origin = _origin.get


@contextmanager
def set_origin(origin: int | None) -> Iterator[None]:
    """Gives an index of the function's origins to all that is created within the block."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)
