"""Supplies what a session's plans name, from its graph: weights, and work for NumPy or Python."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pyweb._waiting import wait
from pyweb.compiler import in_slices
from pyweb.executor.buffers import pieces_of
from pyweb.executor.supplier import PIECE
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate, fetch_deferred
from pyweb.ir.function import HostWork
from pyweb.ir.quantized import Format
from pyweb.ir.tensor import Tensor, constant
from pyweb.plan.schema import ConstantStage, HostStage, Instruction, Plan, Weight
from pyweb.sources.source import Source


class GraphSupplier:
    """A `Supplier`. `arrays` are the graph's weights, as plans name them."""

    def __init__(
        self,
        source: Source | None,
        arrays: Mapping[str, Array | p.LazyArray],
        work: Mapping[str, HostWork],
    ) -> None:
        self._source, self._arrays, self._work = source, arrays, work
        self._stages: WeakKeyDictionary[HostStage, list[Tensor]] = WeakKeyDictionary()

    async def pieces(self, weight: Weight) -> AsyncIterator[memoryview]:
        tensor = self._tensors(weight.recipe)[-1]
        async for piece in _pieces(tensor):
            if weight.bits < 8:
                piece = next(pieces_of(dtypes.packed(np.frombuffer(piece, np.uint8), weight.bits)))
            yield piece
            if self._source:
                self._source.release()  # the pages of the file that have been read

    async def array(self, weight: Weight) -> Array:
        tensor = self._tensors(weight.recipe)[-1]
        is_at_hand = isinstance(tensor.op, p.Constant)
        return np.array(evaluate([tensor])[0] if is_at_hand else await _computed(tensor), order="C")

    def announce(self, text: str) -> None:
        if self._source:
            self._source.announce(text)

    async def constants_of(self, plans: Iterable[Plan]) -> dict[str, bytes]:
        """Returns the bytes of the plans' constant stages, by the names of their weights."""
        stages = (x for plan in plans for x in plan.stages if isinstance(x, ConstantStage))
        weights = {x.weight.name: x.weight for x in stages}
        return {name: dtypes.to_bytes(await self.array(x)) for name, x in weights.items()}

    def array_at_hand(self, weight: Weight) -> Array | None:
        """Returns a weight that is not packed, unless some of it must first be fetched."""
        tensors = self._tensors(weight.recipe)
        is_deferred = any(isinstance(x.op, p.Deferred) for x in tensors)
        return None if is_deferred else np.asarray(evaluate(tensors[-1:])[0])

    async def compute(self, stage: HostStage, arrays: Mapping[int, Any]) -> list[Array]:
        if stage not in self._stages:
            self._stages[stage] = self._tensors(stage.instructions)
        tensors = self._stages[stage]
        roots = [tensors[index] for _, index in stage.results]
        given = {x: arrays[x.input_number] for x in tensors if isinstance(x.op, p.Input)}
        given |= await fetch_deferred(roots)

        def describe(tensor: Tensor) -> str:
            return stage.instructions[tensors.index(tensor)].node or "the model"

        return [np.array(x, order="C") for x in await wait(evaluate, roots, given, describe)]

    async def call(self, work: str, arguments: Sequence[Any]) -> list[Any]:
        results = await wait(self._work[work].function, *arguments)
        return list(await results if isinstance(results, Awaitable) else results)

    def _tensors(self, instructions: Sequence[Instruction]) -> list[Tensor]:
        """Reverses `compiler.recipes`: returns a tensor for each instruction."""
        tensors: list[Tensor] = []
        for x in instructions:
            attributes: dict[str, Any] = dict(x.attributes)
            if x.data is not None:
                tensors.append(constant(dtypes.from_bytes(x.data, x.dtype, x.shape)))
            elif x.primitive == "Constant":
                tensors.append(constant(self._arrays[attributes["name"]], attributes["name"]))
            else:
                if "window" in attributes:
                    attributes["window"] = p.Window(**attributes["window"])
                if "format" in attributes:
                    attributes["format"] = Format(**attributes["format"])
                op, inputs = getattr(p, x.primitive)(**attributes), [tensors[i] for i in x.inputs]
                tensors.append(Tensor(op, inputs, x.shape, x.dtype))
        return tensors


async def _computed(tensor: Tensor) -> Array:
    (array,) = await wait(evaluate, [tensor], await fetch_deferred([tensor]))
    return array


async def _pieces(tensor: Tensor) -> AsyncIterator[memoryview]:
    """Yields a constant's bytes. A large one is read and packed a slice at a time."""
    if isinstance(tensor.op, p.Deferred):
        size = int(tensor.size) * tensor.dtype.bits // 8
        for start in range(0, size, PIECE):
            data = await tensor.op.data.read(start, min(start + PIECE, size))
            yield next(pieces_of(np.frombuffer(data, np.uint8)))
    elif tensor.dtype is dtypes.STRING:
        yield memoryview(dtypes.to_bytes(await _computed(tensor)))
    else:
        for part in in_slices(tensor, PIECE):
            for piece in pieces_of(await _computed(part)):
                yield piece
