"""What one conversation carries from step to step: keys and values, and states of a fixed size.

Keys and values are copied only when their buffers double.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Copy, Span
from pyweb.errors import DeviceLostError, OutOfMemoryError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend.decoder import TOKENS, CacheTensor, Layout
from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.loader.engine import Engine
from pyweb.loader.planning import Compiler

_LEAST_CAPACITY = 128  # positions


def _rounded(positions: int) -> int:
    """Returns a capacity at which each head starts on a word."""
    return positions + -positions % 4


def check_caches_fit(
    engine: Engine, layout: Layout, positions: Sequence[int], *, joined: bool = False
) -> None:
    """Refuses caches that the device could not bind, or that `gpu_mem_limit` has no room for.

    `positions` has the most that each will hold. If `joined`, they lie side by side in one.
    """
    if not (engine.gpu and positions):
        return
    rounded, widths = list(map(_rounded, positions)), [x.heads * x.row_bytes for x in layout.cache]
    states = [x.nbytes for x in layout.states]
    total = sum(widths) * sum(rounded) + sum(states) * len(positions)
    largest = max([*states, max(widths, default=0) * (sum(rounded) if joined else max(rounded))])
    problem = f"the cache for {sum(positions)} tokens takes {total:,} bytes"
    cure = "Use fewer or shorter prompts" if len(positions) > 1 else "Use a shorter prompt"
    cure += ", or lower max_tokens."
    if largest > engine.gpu.max_binding:
        raise OutOfMemoryError(
            f"{problem}, and {largest:,} of them in one tensor, but the device binds at most"
            f" {engine.gpu.max_binding:,}. {cure}"
        )
    plans, limit = engine.plans, engine.settings.memory_limit
    weights = plans.graph.weight_bytes if isinstance(plans, Compiler) else 0
    if limit is not None and weights + total > limit:
        raise OutOfMemoryError(
            f"{problem} beside {weights:,} of weights, but gpu_mem_limit is {limit:,}. {cure}"
        )


class Cache:
    """The state of a decoder for some rows, each of at most `most` positions.

    Row i has `lengths[i]` of them in use. `extras` are the inputs that all of its steps share.
    """

    def __init__(self, engine: Engine, layout: Layout, *, most: int, rows: int = 1) -> None:
        self.lengths, self.most = [0] * rows, most
        self.is_long = False  # whether it was computed for a sequence beyond `long_from`
        self.extras: dict[str, Any] = {}
        self.engine, self._layout = engine, layout
        self._arrays: dict[str, Any] = {}
        self._capacity = 0

    @staticmethod
    def joined(rows: Sequence[tuple["Cache", int]], *, more: int) -> "Cache":
        """Returns a copy of some rows of other caches, that can grow by `more` positions."""
        lengths, first = [cache.lengths[row] for cache, row in rows], rows[0][0]
        joint = Cache(first.engine, first._layout, most=max(lengths) + more, rows=len(rows))
        joint.with_room(max(lengths) + 1)
        joint.lengths, joint.is_long = lengths, first.is_long
        for x in joint._layout.cache:
            for row, (cache, old_row) in enumerate(rows):
                source = cache._arrays[x.name], old_row, cache._start(old_row)
                _copy_rows(x, source, (joint._arrays[x.name], row, joint._start(row)), lengths[row])
        return joint

    @property
    def is_alive(self) -> bool:
        """Whether it has content, which has not been lost with its device."""
        try:
            self._check_alive()
        except DeviceLostError:
            return False
        return bool(self._arrays)

    def with_room(self, count: int) -> dict[str, Any]:
        """Returns the arrays for a step to write `count` more positions into."""
        self._check_alive()
        if TOKENS not in self._arrays:
            self._arrays[TOKENS] = self._zeros((len(self.lengths), 1), dtypes.INT32)
        if not any(self.lengths):
            self._arrays |= {x.name: self._zeros(x.shape, x.dtype) for x in self._layout.states}
        if (needed := max(self.lengths) + count) > self._capacity:
            doubled = max(_LEAST_CAPACITY, 2 ** (needed - 1).bit_length())
            capacity = min(doubled, _rounded(self.most))
            for x in self._layout.cache:
                self._arrays[x.name] = self._grown(x, self._arrays.get(x.name), capacity)
                self._trim()
            self._capacity = capacity
        return self._arrays

    def rewind(self, length: int) -> None:
        """Truncates the cache to `length` positions.

        A state of a fixed size can only go back to 0.
        """
        if length < self.lengths[0]:
            self.lengths = [0 if self._layout.states else length]

    def suits(self, length: int) -> bool:
        """Returns whether a sequence of this length uses the same rotary tables as the cache."""
        return self.is_long == (length > (self._layout.long_from or length))

    def prepare_for(self, length: int) -> None:
        """Forgets everything, unless it suits a sequence of this length."""
        if not self.suits(length):
            self.rewind(0)
            self.is_long = not self.is_long

    def close(self) -> None:
        self.lengths, self._capacity = [0] * len(self.lengths), 0
        self._arrays.clear()
        self.extras.clear()
        self._trim()

    def _check_alive(self) -> None:
        if self.engine.gpu and self._arrays:
            transfer.check_alive(next(iter(self._arrays.values())))

    def _start(self, row: int) -> int:
        """Returns the first position that a row uses."""
        return max(self.lengths) - self.lengths[row] if self._layout.padding == "left" else 0

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        gpu, replayer = self.engine.gpu, self.engine.executor.replayer
        if not (gpu and replayer):
            return np.zeros(shape, dtype.numpy)
        with gpu.exclusive():
            size = max(math.prod(shape) * dtype.numpy.itemsize, 1)
            return DeviceArray(replayer.buffers.lease(size, reusable=False), dtype.numpy, shape)

    def _grown(self, tensor: CacheTensor, old: Any, capacity: int) -> Any:
        rows = len(self.lengths)
        new = self._zeros((rows, tensor.heads, capacity, tensor.width), tensor.dtype)
        if old is not None:
            for row in range(rows):
                _copy_rows(tensor, (old, row, 0), (new, row, 0), self._capacity)
        return new

    def _trim(self) -> None:
        if self.engine.executor.replayer:
            self.engine.executor.replayer.trim()


_Position = tuple[Any, int, int]  # an array, one of its rows, and a position in that


def _copy_rows(tensor: CacheTensor, source: _Position, target: _Position, count: int) -> None:
    """Copies `count` positions of every head."""
    (old, old_row, old_start), (new, row, start) = source, target
    if isinstance(old, np.ndarray):
        new[row, :, start : start + count] = old[old_row, :, old_start : old_start + count]
        return

    def offset(array: DeviceArray, row: int, head: int, position: int) -> int:
        return ((row * tensor.heads + head) * array.shape[2] + position) * tensor.row_bytes

    copies = [
        Copy(
            Span(
                old.lease.span.buffer,
                offset(old, old_row, head, old_start),
                count * tensor.row_bytes,
            ),
            new.lease.span.buffer,
            offset(new, row, head, start),
        )
        for head in range(tensor.heads)
    ]
    gpu = transfer.check_alive(old)
    with gpu.exclusive():
        gpu.copy(copies)
