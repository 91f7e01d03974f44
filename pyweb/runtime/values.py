"""What names stand for between the segments of a run.

A value is a NumPy array, a `DeviceArray`, a `Known`, None for an empty optional, or a list of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pyweb.ir.evaluate import fingerprint
from pyweb.ir.tensor import Tensor

if TYPE_CHECKING:
    from pyweb.runtime.buffers import Lease


@dataclass(frozen=True, eq=False)
class DeviceArray:
    lease: "Lease"
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    consumable: bool = False  # an input whose buffer an output is about to replace

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Known:
    """A constant, which the next segment sees as one."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.fingerprint = fingerprint(tensor)


def leaves(value: Any) -> Iterator[Any]:
    """The arrays in a value."""
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, np.ndarray | DeviceArray):
        yield value


def signature(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return None, value.dtype, value.ndim
    if isinstance(value, DeviceArray):
        return value.consumable, value.dtype, len(value.shape)
    if isinstance(value, list):
        return list(map(signature, value))
    return value and value.fingerprint
