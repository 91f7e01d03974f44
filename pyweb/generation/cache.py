"""One conversation's keys and values. They are copied only when their buffers double."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Copy, Span
from pyweb.engine.engine import Engine
from pyweb.errors import OutOfMemoryError
from pyweb.frontend.decoder import CacheTensor
from pyweb.runtime import transfer
from pyweb.runtime.arrays import DeviceArray

_LEAST_CAPACITY = 128  # positions


def _rounded(positions: int) -> int:
    """Returns a capacity at which each head starts on a word."""
    return positions + -positions % 4


def check_cache_fits(engine: Engine, tensors: Sequence[CacheTensor], positions: int) -> None:
    """Refuses a cache that the device could not bind, or that `gpu_mem_limit` has no room for."""
    if not engine.gpu:
        return
    sizes = [x.heads * _rounded(positions) * x.row_bytes for x in tensors]
    problem = f"the cache for {positions} tokens takes {sum(sizes):,} bytes"
    cure = "Use a shorter prompt, or lower max_tokens."
    if max(sizes) > engine.gpu.max_binding:
        raise OutOfMemoryError(
            f"{problem}, and {max(sizes):,} of them in one tensor, but the device binds at most"
            f" {engine.gpu.max_binding:,}. {cure}"
        )
    arrays, limit = engine.model.options.weights.arrays.values(), engine.settings.memory_limit
    weights = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
    if limit is not None and weights + sum(sizes) > limit:
        raise OutOfMemoryError(
            f"{problem} beside {weights:,} of weights, but gpu_mem_limit is {limit:,}. {cure}"
        )


class Cache:
    """The state of a decoder, for at most `most` positions. `length` of them are in use."""

    def __init__(self, engine: Engine, tensors: Sequence[CacheTensor], most: int) -> None:
        self.length = 0
        self._engine, self._tensors, self._most = engine, tensors, _rounded(most)
        self._arrays: dict[str, Any] = {}
        self._capacity = 0

    def extend(self, count: int) -> dict[str, Any]:
        """Makes room for more positions, and returns the arrays for a step to write them into."""
        self.length += count
        if self.length > self._capacity:
            capacity = min(max(_LEAST_CAPACITY, 2 ** (self.length - 1).bit_length()), self._most)
            for x in self._tensors:
                self._arrays[x.name] = self._grown(x, self._arrays.get(x.name), capacity)
                self._trim()
            self._capacity = capacity
        if self._engine.gpu:
            transfer.check_alive(self._arrays[self._tensors[0].name])
        return self._arrays

    def close(self) -> None:
        self._arrays.clear()
        self._trim()

    def _grown(self, tensor: CacheTensor, old: Any, capacity: int) -> Any:
        gpu, replayer = self._engine.gpu, self._engine.executor.replayer
        shape = (1, tensor.heads, capacity, tensor.width)
        if not (gpu and replayer):
            array = np.zeros(shape, tensor.dtype.numpy)
            if old is not None:
                array[:, :, : self._capacity] = old
            return array
        before, after = self._capacity * tensor.row_bytes, capacity * tensor.row_bytes
        with gpu.exclusive():
            lease = replayer.buffers.lease(tensor.heads * after, reusable=False)
            if old is not None:
                transfer.check_alive(old)
                heads = [
                    Span(old.lease.span.buffer, i * before, before) for i in range(tensor.heads)
                ]
                gpu.submit(
                    None, [Copy(x, lease.span.buffer, i * after) for i, x in enumerate(heads)]
                )
        return DeviceArray(lease, tensor.dtype.numpy, shape)

    def _trim(self) -> None:
        if self._engine.executor.replayer:
            self._engine.executor.replayer.trim()
