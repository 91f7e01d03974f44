"""Applies the operations of `executor.sequences` to sketches, in place of arrays."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pyweb.export.applying import length_of
from pyweb.export.regions import Region
from pyweb.export.sketches import Open, Sketch, State, identity, mapped
from pyweb.export.solver import Unproved
from pyweb.export.unknowns import Unknowns, at_most
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Size


class Sequences:
    """Operations on symbolic sequences.

    It must be created after the inputs' unknowns, since only those are the same for all items.
    """

    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self._first_computed = len(unknowns.atoms)
        # In the kind of an item, these stand for any size from 0 up, and from 1 up.
        self._any = unknowns.new(0), unknowns.new(1)

    def extended(self, sequence: list[Any] | Open, items: list[Sketch], region: Region) -> Any:
        if isinstance(sequence, list):
            return sequence + items
        kinds: dict[Hashable, Sketch] = {}
        for x in (*sequence.kinds, *(self._kind(item, region) for item in items)):
            key = x.dtype, len(x.shape), x.on_host
            kinds[key] = self._common_kind(kinds.get(key, x), x)
        return Open(sequence.length + len(items), tuple(kinds.values()))

    def opened(self, value: Any, region: Region) -> Any:
        """Returns a list as an open sequence, so that two of different lengths can be compared."""
        return self.extended(Open(0, ()), value, region) if isinstance(value, list) else value

    def jump(self, operation: str, state: State) -> Iterator[State]:
        """Yields the possible results of a sequence operation on a state's values."""
        region, (sequence, *arguments) = state
        if operation == "list":
            if isinstance(sequence, Open):
                raise Unproved("a loop changes or reads the sequence that it grows")
            yield state
            return
        region = region.where(at_most(1, length_of(sequence)))
        items = sequence if isinstance(sequence, list) else list(map(self._item, sequence.kinds))
        if operation == "at":
            yield from (State(region, [item]) for item in items)
        else:
            axis, new_axis = (dims.value(x.element(0, self._unknowns)) for x in arguments)
            for packed in self._packed(sequence, items, region, axis=axis, is_new=bool(new_axis)):
                yield State(region, packed)

    def _kind(self, item: Sketch, region: Region) -> Sketch:
        def general(size: Size) -> Size:
            if max(self._unknowns.within(size), default=-1) < self._first_computed:
                return size
            return self._any[region.bounds(size)[0] > 0]

        kind: Sketch = mapped(replace(item, label=None), general)
        return kind

    def _common_kind(self, a: Sketch, b: Sketch) -> Sketch:
        """Returns a kind that contains two of one type and rank, so that a loop has only a few."""
        if identity(a) == identity(b):
            return a
        shape = tuple(
            x if dims.same(x, y) else self._any[min(dims.bounds(x)[0], dims.bounds(y)[0]) > 0]
            for x, y in zip(a.shape, b.shape, strict=True)
        )
        return Sketch(a.dtype, shape, on_host=a.on_host)

    def _item(self, kind: Sketch) -> Sketch:
        def own(size: Size) -> Size:
            is_any = any(size is x for x in self._any)
            return self._unknowns.new(dims.bounds(size)[0]) if is_any else size

        item: Sketch = mapped(kind, own)
        return item

    def _packed(
        self, sequence: Any, items: Sequence[Sketch], region: Region, *, axis: int, is_new: bool
    ) -> Iterable[list[Sketch]]:
        """Yields what `pack` may give. It leaves out empty items, unless all are."""
        is_listed = isinstance(sequence, list)
        if is_listed:
            items = [x for x in items if not dims.same(x.size, 0)] or items
        is_full = all(region.bounds(x.size)[0] > 0 for x in items)
        is_exact = is_listed and (is_full or dims.is_static(x.size for x in items))
        count = len(items) if is_listed else sequence.length
        count = count if is_exact or is_full else self._unknowns.new(1)
        for item in items[-1:] if is_exact else items:
            along = axis % ((len(item.shape) + is_new) or 1)
            if is_new:
                joined = count
            elif is_exact:
                joined = sum(sum(x.shape[along : along + 1]) for x in items)
            else:
                joined = self._unknowns.new(int(is_full))
            whole = (*item.shape[:along], joined, *item.shape[along + (not is_new) :])
            on_host = all(x.on_host for x in items) if is_listed else item.on_host
            is_dense = on_host or item.dtype.bits >= 32  # on the GPU, each item starts on a word
            size = dims.prod(whole) if is_dense else self._unknowns.new(int(is_full))
            offsets = Sketch(dtypes.INT32, (count,), on_host=True)
            shape = Sketch(dtypes.INT64, (len(whole),), on_host=True, elements=whole)
            yield [Sketch(item.dtype, (size,), on_host=on_host), offsets, offsets, shape]
