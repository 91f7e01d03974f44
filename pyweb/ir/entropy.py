"""The source of random numbers of the function that is being traced."""

from collections.abc import Callable
from contextvars import ContextVar

from pyweb.ir.tensor import Tensor

# Returns a tensor of two words (the run count and a seed), and a number unique to this draw.
Draw = Callable[[], tuple[Tensor, int]]

ENTROPY: ContextVar[Draw | None] = ContextVar("entropy", default=None)


def next_entropy() -> tuple[Tensor, int]:
    """Returns the values that one random draw hashes. It can only be called during tracing."""
    draw = ENTROPY.get()
    assert draw, "no function is being traced"
    return draw()
