"""What one conversation carries from step to step: keys and values, and states of a fixed size.

Keys and values are copied only when their buffers double.
"""

import math
from typing import Any

import numpy as np

from pyweb.devices.protocol import Copy, Span
from pyweb.engine.engine import Engine
from pyweb.errors import OutOfMemoryError
from pyweb.frontend.decoder import CacheTensor, Decoder
from pyweb.ir.dtypes import DType
from pyweb.runtime import transfer
from pyweb.runtime.arrays import DeviceArray

_LEAST_CAPACITY = 128  # positions


def _rounded(positions: int) -> int:
    """Returns a capacity at which each head starts on a word."""
    return positions + -positions % 4


def check_cache_fits(engine: Engine, decoder: Decoder, positions: int) -> None:
    """Refuses a cache that the device could not bind, or that `gpu_mem_limit` has no room for."""
    if not engine.gpu:
        return
    sizes = [x.heads * _rounded(positions) * x.row_bytes for x in decoder.cache]
    sizes += [x.nbytes for x in decoder.states]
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

    def __init__(self, engine: Engine, decoder: Decoder, most: int) -> None:
        self.length = 0
        self._engine, self._decoder, self._most = engine, decoder, _rounded(most)
        self._arrays: dict[str, Any] = {}
        self._capacity = 0

    def extend(self, count: int) -> dict[str, Any]:
        """Makes room for more positions, and returns the arrays for a step to write them into."""
        if not self.length:
            self._arrays = {x.name: self._zeros(x.shape, x.dtype) for x in self._decoder.states}
        self.length += count
        if self.length > self._capacity:
            capacity = min(max(_LEAST_CAPACITY, 2 ** (self.length - 1).bit_length()), self._most)
            for x in self._decoder.cache:
                self._arrays[x.name] = self._grown(x, self._arrays.get(x.name), capacity)
                self._trim()
            self._capacity = capacity
        if self._engine.gpu:
            transfer.check_alive(next(iter(self._arrays.values())))
        return self._arrays

    def close(self) -> None:
        self._arrays.clear()
        self._trim()

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        gpu, replayer = self._engine.gpu, self._engine.executor.replayer
        if not (gpu and replayer):
            return np.zeros(shape, dtype.numpy)
        with gpu.exclusive():
            size = max(math.prod(shape) * dtype.numpy.itemsize, 1)
            return DeviceArray(replayer.buffers.lease(size, reusable=False), dtype.numpy, shape)

    def _grown(self, tensor: CacheTensor, old: Any, capacity: int) -> Any:
        new = self._zeros((1, tensor.heads, capacity, tensor.width), tensor.dtype)
        if isinstance(old, np.ndarray):
            new[:, :, : self._capacity] = old
        elif old is not None:
            before, after = self._capacity * tensor.row_bytes, capacity * tensor.row_bytes
            source, target = old.lease.span.buffer, new.lease.span.buffer
            heads = range(tensor.heads)
            copies = [Copy(Span(source, i * before, before), target, i * after) for i in heads]
            gpu = transfer.check_alive(old)
            with gpu.exclusive():
                gpu.copy(copies)
        return new

    def _trim(self) -> None:
        if self._engine.executor.replayer:
            self._engine.executor.replayer.trim()
