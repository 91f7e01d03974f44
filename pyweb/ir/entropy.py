"""The source of random numbers of the function that is being traced."""

from collections.abc import Callable
from contextvars import ContextVar

from pyweb.ir.tensor import Tensor

# Returns two words, a count of runs and a random seed; and a number that is new for each draw.
Draw = Callable[[], tuple[Tensor, int]]

ENTROPY: ContextVar[Draw | None] = ContextVar("entropy", default=None)


def next_entropy() -> tuple[Tensor, int]:
    """Returns what one random draw hashes. It can only be called while a function is traced."""
    draw = ENTROPY.get()
    assert draw, "no function is being traced"
    return draw()
