"""One conversation's keys and values. They are copied only when their buffers double."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.devices.protocol import Copy, Span
from pyweb.errors import OutOfMemoryError
from pyweb.generation.decoder import Slot
from pyweb.runtime import transfer
from pyweb.runtime.engine import Engine
from pyweb.runtime.values import DeviceArray

_LEAST = 128  # positions


class Cache:
    def __init__(self, engine: Engine, slots: Sequence[Slot], most: int) -> None:
        self.arrays: list[Any] = [None] * len(slots)
        self._engine, self._slots, self._capacity = engine, slots, 0
        self._most = most + -most % 4  # so that each head starts on a word
        sizes = [slot.heads * self._most * slot.row_bytes for slot in slots]
        limit, gpu = engine.settings.memory_limit, engine.gpu
        problem = f"the cache for {most} tokens takes {sum(sizes):,} bytes"
        cure = "Use a shorter prompt, or lower max_tokens."
        if gpu and max(sizes) > gpu.max_binding:
            raise OutOfMemoryError(
                f"{problem}, and {max(sizes):,} of them in one tensor, but the device binds at most"
                f" {gpu.max_binding:,}. {cure}"
            )
        arrays = engine.graph.constants.values()
        weights = sum(int(np.prod(x.shape, dtype=np.int64)) * x.dtype.itemsize for x in arrays)
        if gpu and limit is not None and weights + sum(sizes) > limit:
            raise OutOfMemoryError(
                f"{problem} beside {weights:,} of weights, but gpu_mem_limit is {limit:,}. {cure}"
            )

    def feeds(self, length: int) -> dict[str, Any]:
        """With room for that many positions."""
        if length > self._capacity:
            capacity = min(max(_LEAST, 2 ** (length - 1).bit_length()), self._most)
            for place, slot in enumerate(self._slots):
                self.arrays[place] = self._grown(slot, self.arrays[place], capacity)
                self._trim()
            self._capacity = capacity
        feeds = dict(zip((slot.name for slot in self._slots), self.arrays, strict=True))
        for name, x in feeds.items() if self._engine.gpu else ():
            transfer.check_alive(x)
            feeds[name] = DeviceArray(x.lease, x.dtype, x.shape, consumable=True)
        return feeds

    def _grown(self, slot: Slot, old: Any, capacity: int) -> Any:
        gpu, replayer = self._engine.gpu, self._engine.replayer
        shape = (1, slot.heads, capacity, slot.width)
        if not (gpu and replayer):
            array = np.zeros(shape, slot.dtype.numpy)
            array[:, :, : self._capacity] = old if self._capacity else 0
            return array
        before, after = self._capacity * slot.row_bytes, capacity * slot.row_bytes
        with gpu.exclusive():
            lease = replayer.buffers.lease(slot.heads * after, reusable=False)
            if old:
                transfer.check_alive(old)
                source, target = old.lease.span.buffer, lease.span.buffer
                heads = range(slot.heads)
                gpu.submit(
                    None, [Copy(Span(source, h * before, before), target, h * after) for h in heads]
                )
        return DeviceArray(lease, slot.dtype.numpy, shape)

    def _trim(self) -> None:
        if self._engine.replayer:
            self._engine.replayer.trim()

    def close(self) -> None:
        self.arrays.clear()
        self._trim()
