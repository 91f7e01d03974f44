"""Runs the GPU stages of plans: a write for each input, a few submissions and one readback.

All that touches the shared pool happens under the device's lock and without waiting. What a run
waits for is a readback buffer of its own, so runs may overlap.
"""

import functools
import math
from collections import ChainMap
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from pyweb._waiting import Mutex
from pyweb.devices.protocol import Receipt, Recording, Span, Stamps, is_unchecked
from pyweb.errors import InputError, OutOfMemoryError, index_out_of_range
from pyweb.executor.arrays import DeviceArray, Lease
from pyweb.executor.bound_stage import BoundStage, Recorded
from pyweb.executor.buffers import Buffers, padded, write
from pyweb.executor.plan_cache import Match
from pyweb.executor.programs import ProgramCache
from pyweb.executor.repeat import Repetition, SteadyBody
from pyweb.executor.submissions import cut
from pyweb.executor.supplier import Supplier
from pyweb.executor.timing import Timing, timings_of
from pyweb.plan.schema import Fault, GpuStage, Place, Result

Deferred = Callable[[], Awaitable[None]]

_NO_FAULT = np.array([2**32 - 1], np.uint32)
# A loop waits for the GPU when it has queued this many iterations, or this many submissions.
_MOST_UNREAD, _MOST_SUBMISSIONS = 2**15, 64
_KEPT_READBACK = 2**20  # a larger buffer costs more to hold than to create again


@dataclass
class Counts:
    programs_compiled: int = 0
    plans_built: int = 0
    bind_groups_created: int = 0
    dispatches: int = 0
    readbacks: int = 0


class _Call(NamedTuple):
    """One run of a stage."""

    stage: GpuStage
    registers: list[int]
    arrays: dict[int, Any]
    own: dict[Place, Span]  # the buffers of its arrays
    reads: list[tuple[Place, int]]  # what is read back, and its bytes
    stamps: list[tuple[Stamps, list[int]]] | None  # collects timestamps and command counts


class _Pending(NamedTuple):
    """A readback buffer that a submission will fill, with chunks of these sizes."""

    readback: Span
    sizes: list[int]
    receipt: Receipt


@functools.cache
def _place_of(array: int) -> Place:
    return Place("array", array)


class Replayer:
    """Runs GPU stages, and owns one executor's objects on a device until that device is lost."""

    def __init__(
        self, programs: ProgramCache, supplier: Supplier, counts: Counts, *, limit: int | None
    ) -> None:
        self._gpu = programs.gpu
        self.buffers = Buffers(self._gpu, limit)
        self.epoch = self._gpu.epoch
        self._programs, self._supplier, self._counts = programs, supplier, counts
        self._loading = Mutex()
        self._bound: dict[GpuStage, BoundStage] = {}
        self._unread = 0
        self._spare_readback: Span | None = None
        self._fault: Span | None = None

    async def run(
        self,
        stage: GpuStage,
        registers: list[int],
        arrays: dict[int, Any],
        *,
        targets: Mapping[int, DeviceArray],
        timings: list[Timing] | None,
        deferred: list[Deferred] | None,
    ) -> None:
        """Adds a stage's results to `arrays`, each in its target if that fits.

        With `deferred`, it does not wait. It appends a function that later fills in the host's
        results, and reports faults.
        """
        shapes = {x: tuple(map(registers.__getitem__, x.shape)) for x in stage.results}
        read = [result for result in stage.results if result.is_read]
        leases = self._leases(stage, registers, arrays, shapes=shapes, targets=targets)
        is_timed = timings is not None and self._gpu.can_time and bool(stage.dispatches)
        call = _Call(
            stage,
            registers,
            arrays,
            own={place: lease.span for place, lease in leases.items()},
            reads=[(x.place, padded(math.prod(shapes[x]) * x.dtype.bits // 8, 8)) for x in read],
            stamps=[] if is_timed else None,
        )
        pending = await self._execute(
            stage, functools.partial(self._submit_once, call), iteration_count=1
        )
        buffers = [] if deferred is None else [bytearray(size) for _, size in call.reads]
        for x, buffer in zip(read, buffers, strict=False):
            arrays[x.array] = np.ndarray(shapes[x], x.dtype.numpy, buffer)
        for x in stage.results:
            if not x.is_read:
                new = leases[x.place], x.dtype.numpy, shapes[x]
                old = arrays.get(cast(int, x.place.key))  # a state keeps its array
                is_in_place = (
                    isinstance(old, DeviceArray) and (old.lease, old.dtype, old.shape) == new
                )
                arrays[x.array] = old if is_in_place else DeviceArray(*new)

        async def finish() -> None:
            chunks = await self._read(pending)
            if call.stamps and timings is not None:
                stamps, commands = call.stamps[-1]
                times = await self._gpu.read_stamps(stamps)
                timings.extend(timings_of(stage, registers, times, commands=commands))
            if fault := _fault_in(stage, chunks):
                complaint = fault.complaint or index_out_of_range(registers[fault.size])
                raise InputError(f"{fault.node}: {complaint}.")
            for x, chunk in zip(read, chunks, strict=False):
                if buffers:
                    memoryview(buffers.pop(0))[:] = chunk
                else:
                    arrays[x.array] = np.ndarray(shapes[x], x.dtype.numpy, chunk)

        if deferred is None:
            await finish()
        else:
            deferred.append(finish)

    async def repeat(
        self, body: SteadyBody, match: Match, iterations: Sequence[list[int]]
    ) -> Repetition | None:
        """Runs iterations of a loop at once, given their registers, up to a false condition.

        Returns None if an index was out of range, which may have been after the loop's end.
        """
        stage, made = body.stage, []

        def submit(bound: BoundStage) -> _Pending | None:
            repetition = Repetition(body, match, iterations, buffers=self.buffers)
            self._reserve([max(map(repetition.largest, slot)) for slot in stage.slots])
            own, copies = repetition.own_buffers()
            places = ChainMap(own, self.buffers.places)
            self._record(bound, match.registers, places)
            recording = self._gpu.record(cut([*copies, *repetition.commands(bound, places)]))
            made.append(repetition)
            return self._submit(recording, [*repetition.conditions, *self._cleared_fault(stage)])

        chunks = await self._read(
            await self._execute(stage, submit, iteration_count=len(iterations))
        )
        if body.computed_condition:
            # A bool is the first byte of its word.
            needed = chunks[0][: 4 * len(iterations) : 4].find(0) + 1
            if 0 < needed < len(iterations):
                return await self.repeat(body, match, iterations[:needed])
            made[-1].is_last = needed > 0
        return made[-1] if _fault_in(stage, chunks) is None else None

    def trim(self) -> None:
        with self._gpu.exclusive():
            self.buffers.trim()

    def shrink(self) -> None:
        """Frees everything that a later run can recreate cheaply."""
        with self._gpu.exclusive():
            for bound in self._bound.values():
                bound.forget_bind_groups()
            self.buffers.drop_slots()
            self.buffers.trim(keep=0)

    def retain(self, stages: Collection[GpuStage]) -> None:
        """Frees the bound stages and the weights that none of `stages` uses."""
        with self._gpu.exclusive():
            for stage in [stage for stage in self._bound if stage not in stages]:
                self._bound.pop(stage).destroy()
            self.buffers.keep_weights({weight.name for stage in stages for weight in stage.weights})

    def close(self) -> None:
        with self._gpu.exclusive():
            self._bound.clear()
            self.buffers.close()

    def _leases(
        self,
        stage: GpuStage,
        registers: list[int],
        arrays: dict[int, Any],
        *,
        shapes: Mapping[Result, tuple[int, ...]],
        targets: Mapping[int, DeviceArray],
    ) -> dict[Place, Lease]:
        """Returns the buffer of each array that is on the GPU before the stage, or after it."""
        leases = {_place_of(number): arrays[number].lease for number in stage.residents}
        if targets:
            for x in stage.results:
                target = None if x.is_read else targets.get(x.array)
                if target and (target.shape, target.dtype) == (shapes[x], x.dtype.numpy):
                    leases.setdefault(x.place, target.lease)
        if stage.allocations:
            with self._gpu.exclusive():
                for number, size in stage.allocations:
                    if (place := Place("array", number)) not in leases:
                        leases[place] = self.buffers.lease(registers[size])
                self.buffers.trim()
        return leases

    async def _execute(
        self,
        stage: GpuStage,
        submit: Callable[[BoundStage], _Pending | None],
        *,
        iteration_count: int,
    ) -> _Pending | None:
        """Loads the stage if necessary, and returns the result of `submit`."""
        while True:  # another run may evict the stage after it is loaded
            with self._gpu.exclusive():
                if bound := self._bound.get(stage):
                    self.buffers.check_open()
                    try:
                        pending = submit(bound)
                    except OutOfMemoryError:  # other shapes may have left the pool too large
                        self.shrink()
                        pending = submit(bound)
                    break
            try:
                await self._loading.run(self._load, stage)
            finally:
                self._supplier.announce("")
        self._counts.dispatches += iteration_count * len(stage.dispatches)
        if pending:
            self._unread = 0
            return pending
        self._unread += max(iteration_count, _MOST_UNREAD // _MOST_SUBMISSIONS)
        if self._unread >= _MOST_UNREAD:
            self._unread = 0
            await self._gpu.flush()
        return None

    async def _load(self, stage: GpuStage) -> None:
        """Compiles a stage's programs and uploads its weights.

        A lock makes runs do each only once.
        """
        self.buffers.check_open()
        if stage in self._bound:
            return
        self._supplier.announce("compiling shaders")
        pipelines, compiled = await self._programs.get(stage.programs)
        self._counts.programs_compiled += compiled
        places = [Place("weight", weight.name) for weight in stage.weights]
        done, total = 0, sum(weight.size for weight in stage.weights)
        for place, weight in zip(places, stage.weights, strict=True):
            done += weight.size
            if place not in self.buffers.places:
                self._supplier.announce(f"uploading weights: {done * 20 // max(total, 1) * 5}%")
                await self.buffers.upload(place, weight.size, self._supplier.pieces(weight))
        with self._gpu.exclusive():
            if stage.faults and not self._fault:
                self._fault = self.buffers.create(8, "storage")
            if all(place in self.buffers.places for place in places):
                self._bound[stage] = BoundStage.create(stage, pipelines, self.buffers, self._fault)

    def _record(
        self, bound: BoundStage, registers: list[int], places: ChainMap[Place, Span]
    ) -> Recorded:
        if not bound.is_ready_for(registers):
            self._reserve([max([registers[size] for size in slot]) for slot in bound.stage.slots])
        recorded, created = bound.record(registers, places)
        self._counts.bind_groups_created += created
        return recorded

    def _submit_once(self, call: _Call, bound: BoundStage) -> _Pending | None:
        stage, places = call.stage, ChainMap(call.own, self.buffers.places)
        recorded = self._record(bound, call.registers, places)
        for number, place in stage.uploads:
            write(self._gpu, places[place].buffer, call.arrays[number])
        reads = [Span(places[place].buffer, 0, size) for place, size in call.reads]
        reads += self._cleared_fault(stage)
        if call.stamps is None:
            return self._submit(recorded.recording, reads)
        commands = [x.passes * len(x.firsts) for x in recorded.launches]
        call.stamps.append((self._gpu.stamp(recorded.recording), commands))
        return self._submit(None, reads)

    def _cleared_fault(self, stage: GpuStage) -> list[Span]:
        """Clears and returns the fault word, if the stage can set it."""
        if not (stage.faults and self._fault):
            return []
        write(self._gpu, self._fault.buffer, _NO_FAULT)
        return [self._fault]

    def _submit(self, recording: Recording | None, reads: list[Span]) -> _Pending | None:
        if not reads:
            if recording is not None:
                self._gpu.submit(recording)
            return None
        sizes = [span.size for span in reads]
        readback = self._lend_readback(sum(sizes))
        receipt = self._gpu.submit_for_reading(recording, reads, readback.buffer)
        return _Pending(readback, sizes, receipt)

    def _reserve(self, sizes: list[int]) -> None:
        """Grows the pool. All stages are then bound again, so a size seen before costs nothing."""
        if all(self.buffers.has_slot(slot, size) for slot, size in enumerate(sizes)):
            return
        for bound in self._bound.values():
            bound.invalidate()
        for slot, size in enumerate(sizes):
            self.buffers.reserve(slot, size)
        for bound in self._bound.values():
            self._counts.bind_groups_created += bound.bind_again(self.buffers.places)

    def _lend_readback(self, size: int) -> Span:
        if self._spare_readback and self._spare_readback.size >= size:
            span, self._spare_readback = self._spare_readback, None
            return self.buffers.lend(span)
        return self.buffers.lend(self.buffers.create(size, "readback"))

    async def _read(self, pending: _Pending | None) -> list[bytearray]:
        if not pending:
            return []
        readback, sizes, receipt = pending
        self._counts.readbacks += 1
        # After a failure or a cancellation the buffer may still be mapped, so it is only dropped.
        chunks = await self._gpu.read(readback.buffer, sizes, receipt)
        with self._gpu.exclusive():
            self.buffers.take_back(readback)
            unwanted: Span | None = readback
            if readback.size <= _KEPT_READBACK:
                unwanted, self._spare_readback = self._spare_readback, readback
            if unwanted:
                self.buffers.destroy(unwanted)
        return chunks


def _fault_in(stage: GpuStage, chunks: list[bytearray]) -> Fault | None:
    code = int.from_bytes(chunks[-1][:4], "little") if stage.faults else 0
    return stage.faults[code] if code < len(stage.faults) and not is_unchecked() else None
