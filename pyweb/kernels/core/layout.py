"""`Layout` says where each element of a tensor lies in a buffer.

An axis is a nest of modes, outermost first, each with a size and a stride. A coordinate is split
over them like a number over its digits, so one axis can stand for several that were transposed and
merged. Nothing here records a guard: what is not provable for every run is declined with None.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyweb.ir.dims import Shape, Size, exact_div, minimum, same, value


class Mode(NamedTuple):
    size: Size
    stride: Size

    @property
    def moves(self) -> bool:
        return not same(self.stride, 0)


Axis = tuple[Mode, ...]


def coalesced(modes: Iterable[Mode]) -> Axis:
    """Returns the fewest modes that visit the same addresses in the same order."""
    merged: list[Mode] = []
    for mode in modes:
        if same(mode.size, 1):
            continue
        if merged and same(merged[-1].stride, mode.size * mode.stride):
            mode = Mode(merged.pop().size * mode.size, mode.stride)
        merged.append(mode)
    return tuple(merged)


def varies(axis: Axis) -> bool:
    """Returns whether the address changes along an axis, as it does not along a broadcast."""
    return any(mode.moves for mode in axis)


@dataclass(frozen=True, eq=False)
class Layout:
    axes: tuple[Axis, ...]
    offset: Size = 0

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """Returns the layout without gaps, its axes nested in `order`, outermost first."""
        axes: list[Axis] = [()] * len(shape)
        stride: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            axes[axis] = coalesced([Mode(shape[axis], stride)])
            stride = stride * shape[axis]
        return Layout(tuple(axes))

    @property
    def modes(self) -> Axis:
        return coalesced(mode for axis in self.axes for mode in axis)

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie one after another from the start of the buffer."""
        modes = self.modes
        return same(self.offset, 0) and len(modes) < 2 and all(same(m.stride, 1) for m in modes)

    def grouped(self, groups: Sequence[Sequence[int]]) -> Layout:
        """Returns one axis for each group of axes: a transpose and a merge at once."""
        axes = (coalesced(mode for axis in group for mode in self.axes[axis]) for group in groups)
        return Layout(tuple(axes), self.offset)

    def expanded(self, old: Shape, new: Shape) -> Layout:
        """Broadcasts from one shape to another.

        Traced values may be compared here, since guards have already decided how `old` broadcasts.
        """
        extra = len(new) - len(old)
        axes = []
        for axis, before, after in zip(
            ((),) * extra + self.axes, (1,) * extra + old, new, strict=True
        ):
            if not axis or value(before) != value(after):
                axis = (Mode(after, 0),)
            elif len(axis) == 1:
                axis = (Mode(after, axis[0].stride),)
            axes.append(coalesced(axis))
        return Layout(tuple(axes), self.offset)

    def stretched(self, old: Shape, new: Shape) -> Layout | None:
        """Broadcasts axes that may be 1, each by a stride that is 0 in the runs where it is."""
        axes = []
        for axis, before, after in zip(self.axes, old, new, strict=True):
            if not same(before, after):
                if len(axis) > 1 and varies(axis):
                    return None
                axis = (Mode(after, axis[0].stride * minimum(before - 1, 1) if axis else 0),)
            axes.append(axis)
        return Layout(tuple(axes), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """Returns the layout of a reshape, if the new axes split or merge whole modes."""
        modes = list(self.modes) or [Mode(1, 0)]
        outermost = next((i for i, size in enumerate(shape) if not same(size, 1)), 0)
        axes: list[Axis] = []
        for position in reversed(range(len(shape))):
            needed, taken = shape[position], list[Mode]()
            if position == outermost and len(modes) > 1:
                needed, taken = 1, modes
            while not same(needed, 1):
                size, stride = modes.pop()
                # The outermost mode takes whatever size is left, since the totals are known to
                # agree.
                left = exact_div(size, needed) if modes else 0
                if left is not None:
                    taken.insert(0, Mode(needed, stride))
                    modes += [] if same(left, 1) else [Mode(left, stride * needed)]
                    break
                if (rest := exact_div(needed, size)) is None:
                    return None
                taken.insert(0, Mode(size, stride))
                needed = rest
            axes.insert(0, tuple(taken))
        return Layout(tuple(axes), self.offset)

    def sliced(self, axis: int, start: Size, count: Size, *, step: int) -> Layout | None:
        """Slices an axis of one mode. The range may reach beyond it, if the excess is discarded."""
        modes = self.axes[axis]
        if len(modes) > 1 and varies(modes):
            return None
        stride = modes[0].stride if modes else 0
        cut = coalesced([Mode(count, stride * step)])
        return Layout(
            (*self.axes[:axis], cut, *self.axes[axis + 1 :]), self.offset + start * stride
        )
