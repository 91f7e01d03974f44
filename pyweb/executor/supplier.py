"""Supplies what plans refer to by name: weights and host work, from a model or an export."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Protocol

from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.plan.schema import HostStage, Weight
from pyweb.plan.stored import StoredFiles

PIECE = 2**23  # the most bytes that wait in staging memory, or are rearranged at once


class Supplier(Protocol):
    def pieces(self, weight: Weight) -> AsyncIterator[memoryview]:
        """Yields a weight's bytes, in whole words, and at most PIECE of them at a time."""

    async def array(self, weight: Weight) -> Array:
        """Returns a weight that is not packed, as a new array."""

    async def compute(self, stage: HostStage, arrays: Mapping[int, Any]) -> list[Array]:
        """Returns the results of a stage for NumPy."""

    async def call(self, work: str, arguments: Sequence[Any]) -> list[Any]:
        """Returns the results of the Python function that is called `work`."""

    def announce(self, text: str) -> None:
        """Reports the slow work that a run is doing. An empty text means that it has ended."""


class StoredWeights:
    """Supplies the weights of stored plans. It cannot do work on the host."""

    def __init__(self, files: StoredFiles) -> None:
        self._files = files

    def pieces(self, weight: Weight) -> AsyncIterator[memoryview]:
        return self._files.pieces(weight.name)

    def announce(self, text: str) -> None:
        pass

    async def array(self, weight: Weight) -> Array:
        (constant,) = weight.recipe
        return dtypes.from_bytes(bytearray(constant.data or b""), constant.dtype, constant.shape)

    async def compute(self, stage: HostStage, arrays: Mapping[int, Any]) -> list[Array]:
        raise UnsupportedError("stored plans cannot do work that needs NumPy.")

    async def call(self, work: str, arguments: Sequence[Any]) -> list[Any]:
        raise UnsupportedError("stored plans cannot do work that needs Python")
