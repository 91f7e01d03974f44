"""Broadcasts a symbolic axis in a way that holds whether or not it is 1 in a run.

Ordinarily a guard decides that for each such axis, and every combination needs a plan. Once a trace
has broadcast a symbolic axis of 1, it reads all that are in doubt through a stride of 0 or 1.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pyweb.ir import dims
from pyweb.ir.dims import Shape, Size, same, value

_SMALL = 2**16  # elements, beyond which a session would rather have a plan that loads vectors


@dataclass
class Stretching:
    """The state of one trace. If it `is_ahead_of_time`, large tensors are stretched too."""

    is_ahead_of_time: bool
    has_begun: bool = False


_current: ContextVar[Stretching | None] = ContextVar("stretching", default=None)


@contextmanager
def stretching(state: Stretching | None) -> Iterator[None]:
    """Allows stretching within a block, or with None forbids it."""
    token = _current.set(state)
    try:
        yield
    finally:
        _current.reset(token)


def stretched_shapes(shapes: Sequence[Shape]) -> Sequence[Shape]:
    """Returns what to stretch each of some shapes to, so that they broadcast without cases.

    They are unchanged if guards are to decide, and if they do not broadcast.
    """
    state = _current.get()
    if state is None or all(map(dims.is_static, shapes)):
        return shapes
    rank = max(map(len, shapes))
    columns = {
        axis: [x[axis] for x in shapes if len(x) >= -axis and not same(x[axis], 1)]
        for axis in range(-rank, 0)
    }
    doubtful = {axis: sizes for axis, sizes in columns.items() if _is_in_doubt(sizes)}
    traced = [set(map(value, sizes)) for sizes in doubtful.values()]
    if not doubtful or any(0 in each or len(each - {1}) > 1 for each in traced):
        return shapes
    if not state.has_begun and all(len(each) == 1 for each in traced):
        return shapes
    size = dims.prod(max(sizes, key=value, default=1) for sizes in columns.values())
    if not dims.at_most_for_speed(size, _SMALL) and not state.is_ahead_of_time:
        return shapes
    state.has_begun = True
    common = {axis: _common_size(sizes) for axis, sizes in doubtful.items()}
    return [
        tuple(n if same(n, 1) else common.get(axis, n) for axis, n in enumerate(x, -len(x)))
        for x in shapes
    ]


def _is_in_doubt(sizes: Sequence[Size]) -> bool:
    return not all(dims.is_known_equal(sizes[0], size) for size in sizes[1:])


def _common_size(sizes: Sequence[Size]) -> Size:
    """Returns the size that axes broadcast to, and checks that they do."""
    common, *others = sizes
    for size in others:
        dims.check((common - size) * (common - 1) * (size - 1), "zero")
        fixed = [x for x in (common, size) if isinstance(x, int)]
        common = fixed[0] if fixed else dims.maximum(common, size)
    return common
