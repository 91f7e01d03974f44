"""A run's values: NumPy arrays, `DeviceArray`s, None for an empty optional, and lists of these."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyweb.devices.protocol import Gpu, Span


class Lease:
    """Holds a buffer for a tensor that outlives its stage, and releases it when unreferenced.

    `release` must be trivial, since the garbage collector may call it at any moment.
    """

    release: Callable[[Span], None] | None = None

    def __init__(self, gpu: Gpu, span: Span, release: Callable[[Span], None] | None) -> None:
        self.gpu, self.epoch, self.span = gpu, gpu.epoch, span
        self.release = release

    def __del__(self) -> None:
        if self.release:
            self.release(self.span)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A dense array at the start of a buffer."""

    lease: Lease
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(self.lease, self.dtype, shape)


def leaves(value: Any) -> Iterator[Any]:
    """Yields the arrays in a value."""
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def memory_of(array: Any) -> int:
    """Returns an identity for an array's memory. Arrays share it only if they share that memory."""
    return id(array.lease.span.buffer if isinstance(array, DeviceArray) else array)
