"""What plans refer to by name, and who supplies it: a session's model, or a folder of plans."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Protocol

from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.plan.folder import StoredPlans
from pyweb.plan.schema import HostStage, Weight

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


class StoredWeights:
    """Supplies the weights of stored plans. It cannot do work on the host."""

    def __init__(self, stored: StoredPlans) -> None:
        self._stored = stored

    async def pieces(self, weight: Weight) -> AsyncIterator[memoryview]:
        offset, size = self._stored.weights[weight.name]
        for start in range(0, size, PIECE):
            yield memoryview(self._stored.read((offset + start, min(PIECE, size - start))))

    async def array(self, weight: Weight) -> Array:
        data, result = self._stored.read(self._stored.weights[weight.name]), weight.recipe[-1]
        return dtypes.from_bytes(bytearray(data), result.dtype, result.shape)

    async def compute(self, stage: HostStage, arrays: Mapping[int, Any]) -> list[Array]:
        work = ", ".join(dict.fromkeys(x.primitive for x in stage.instructions if x.inputs))
        raise UnsupportedError(f"stored plans cannot do work that needs NumPy: {work}.")

    async def call(self, work: str, arguments: Sequence[Any]) -> list[Any]:
        raise UnsupportedError("stored plans cannot do work that needs Python")
