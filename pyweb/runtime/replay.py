"""Runs the GPU stages of plans: one write for each input, one submission and one readback.

All that touches the shared pool happens under the device's lock and without waiting. What a run
waits for is a readback buffer of its own, so runs may overlap.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyweb.devices.protocol import BindGroup, Command, Copy, Gpu, Program, Recording, Span
from pyweb.errors import InputError, OutOfMemoryError
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import index_fault
from pyweb.runtime.buffers import Buffers, Lease, padded, write
from pyweb.runtime.caches import ProgramCache
from pyweb.runtime.plan import Dispatch, GpuStage, Place
from pyweb.runtime.values import DeviceArray
from pyweb.sources.source import Source

_UNIFORM_WORDS = 64  # WebGPU aligns uniform bindings to 256 bytes
_GRID_WIDTH = 32768  # as `flat` in the shaders has it
_NO_FAULT = np.array([2**32 - 1], np.uint32)
_MOST_UNREAD = 64  # submissions that a loop may queue before it waits for them
_KEPT_READBACK = 2**20  # a larger buffer costs more to hold than to create again


class Timing(NamedTuple):
    dispatch: Dispatch
    start: float  # in seconds, on the device's clock
    seconds: float
    operations: int
    bytes: int


@dataclass
class Counts:
    programs_compiled: int = 0
    bind_groups_created: int = 0
    dispatches: int = 0
    readbacks: int = 0


@dataclass
class _Bound:
    """A stage's objects on the device, as they were for its last run."""

    programs: list[Program]
    starts: list[int]  # of each dispatch's uniforms, in words; the last is their end
    sources: Array  # the register of each word
    uniforms: Span
    groups: dict[int, tuple[list[Span], BindGroup]] = field(default_factory=dict)
    recording: Recording = None
    registers: list[int] | None = None  # that the recording was made for
    held: Mapping[Place, Span] | None = None  # likewise
    counts: list[int] | None = None  # of workgroups, likewise


class _Turn(NamedTuple):
    """One run of a stage."""

    stage: GpuStage
    registers: list[int]
    arrays: dict[int, Any]
    places: ChainMap[Place, Span]  # its leases, then the pool and the weights
    reads: list[tuple[Place, int]]  # and their bytes
    timed: bool


class Replayer:
    def __init__(self, gpu: Gpu, source: Source, counts: Counts, limit: int | None) -> None:
        self.buffers = Buffers(gpu, limit)
        self.epoch = gpu.epoch
        self._programs = ProgramCache(gpu)
        self._counts = counts
        self._gpu = gpu
        self._source = source
        self._unread = 0
        self._bound: dict[GpuStage, _Bound] = {}
        self._spare: Span | None = None
        self._fault: Span | None = None

    async def run(
        self,
        stage: GpuStage,
        registers: list[int],
        arrays: dict[int, Any],
        targets: Mapping[int, DeviceArray],
        timings: list[Timing] | None,
    ) -> None:
        """A result that has a target of its shape and type is computed there."""
        shapes = {x: tuple([registers[axis] for axis in x.shape]) for x in stage.results}
        read = [result for result in stage.results if result.is_read]
        reads = [(x.place, padded(math.prod(shapes[x]) * x.dtype.bits // 8, 8)) for x in read]
        leases: dict[Place, Lease] = {held: arrays[held.array].lease for held in stage.residents}
        for x in stage.results if targets else ():
            target = targets.get(x.array)
            if target and (target.shape, target.dtype) == (shapes[x], x.dtype.numpy):
                leases |= {} if x.is_read or x.place in leases else {x.place: target.lease}
        if stage.leases:
            with self._gpu.exclusive():
                for held, size in stage.leases:
                    leases[held] = leases.get(held) or self.buffers.lease(registers[size])
                self.buffers.trim()
        spans = {place: lease.span for place, lease in leases.items()}
        timed = timings is not None and self._gpu.can_time and bool(stage.dispatches)
        turn = _Turn(stage, registers, arrays, ChainMap(spans, self.buffers.places), reads, timed)
        chunks = await self._execute(turn)
        if timed and timings is not None:
            stamps = np.frombuffer(chunks.pop(), np.int64).reshape(-1, 2).tolist()
            timings += [
                Timing(x, a / 1e9, max(b - a, 0) / 1e9, registers[x.operations], registers[x.bytes])
                for x, (a, b) in zip(stage.dispatches, stamps, strict=True)
            ]
        if stage.faults and (code := int.from_bytes(chunks[-1][:4], "little")) < len(stage.faults):
            node, size = stage.faults[code]
            raise InputError(f"{node}: {index_fault(registers[size])}.")
        for x, chunk in zip(read, chunks, strict=False):
            arrays[x.array] = np.ndarray(shapes[x], x.dtype.numpy, chunk)
        for x in stage.results:
            if not x.is_read:
                arrays[x.array] = DeviceArray(leases[x.place], x.dtype.numpy, shapes[x])

    def stacked(self, arrays: Sequence[Any]) -> DeviceArray | None:
        """By plain copies, if the arrays are alike, on the GPU, and whole words long."""
        first = arrays[0]
        size = math.prod(first.shape) * first.dtype.itemsize
        if size % 4 or not all(
            isinstance(x, DeviceArray) and x.shape == first.shape for x in arrays
        ):
            return None
        with self._gpu.exclusive():
            lease = self.buffers.lease(size * len(arrays))
            parts = [Span(x.lease.span.buffer, 0, size) for x in arrays]
            copies = [Copy(x, lease.span.buffer, size * place) for place, x in enumerate(parts)]
            self._gpu.submit(None, copies)
        return DeviceArray(lease, first.dtype, (len(arrays), *first.shape))

    def trim(self) -> None:
        with self._gpu.exclusive():
            self.buffers.trim()

    def shrink(self) -> None:
        """Free all that a later run can make again cheaply."""
        with self._gpu.exclusive():
            for bound in self._bound.values():
                bound.groups.clear()
                bound.registers = bound.held = bound.recording = None
            self.buffers.drop_slots()
            self.buffers.trim(keep=0)

    def retain(self, stages: Collection[GpuStage]) -> None:
        """Free what only other stages used."""
        with self._gpu.exclusive():
            for stage in [stage for stage in self._bound if stage not in stages]:
                self.buffers.destroy(self._bound.pop(stage).uniforms)
            self.buffers.keep_weights({name for stage in stages for name in stage.weights})

    def close(self) -> None:
        with self._gpu.exclusive():
            self._bound.clear()
            self.buffers.close()

    def _submit(self, turn: _Turn, bound: _Bound, sizes: list[int]) -> Span | None:
        stage, gpu = turn.stage, self._gpu
        recording = self._recording(turn, bound)
        readback = self._readback(sum(sizes)) if sizes else None
        for array, place in stage.inputs:
            write(gpu, turn.places[place].buffer, turn.arrays[array])
        sources = [turn.places[place].buffer for place, _ in turn.reads]
        if stage.faults and self._fault:
            write(gpu, self._fault.buffer, _NO_FAULT)
            sources.append(self._fault.buffer)
        copies = []
        if readback:
            places = zip(sources, sizes, itertools.accumulate(sizes, initial=0), strict=False)
            copies = [Copy(Span(x, 0, size), readback.buffer, at) for x, size, at in places]
            if turn.timed:
                gpu.stamp(recording, readback.buffer, sum(sizes[:-1]))
        gpu.submit(None if turn.timed else recording, copies)
        self._counts.dispatches += len(stage.dispatches)
        return readback

    async def _execute(self, turn: _Turn) -> list[bytearray]:
        """What was read: the results, then any fault word, then any timestamps."""
        stage = turn.stage
        sizes = [size for _, size in turn.reads] + [8] * bool(stage.faults)
        sizes += [16 * len(stage.dispatches)] * turn.timed
        while True:  # an overlapping run may evict the stage between its loading and its turn
            with self._gpu.exclusive():
                if bound := self._bound.get(stage):
                    self.buffers.check_open()
                    try:
                        readback = self._submit(turn, bound, sizes)
                    except OutOfMemoryError:  # other shapes may have left the pool too large
                        self.shrink()
                        readback = self._submit(turn, bound, sizes)
                    break
            await self.load(stage)
        if not readback:
            self._unread += 1
            if not self._unread % _MOST_UNREAD:
                await self._gpu.flush()
            return []
        self._counts.readbacks += 1
        # After a failure or a cancellation the buffer may still be mapped, so it is only dropped.
        chunks = await self._gpu.read(readback.buffer, sizes)
        with self._gpu.exclusive():
            self.buffers.take_back(readback)
            unwanted: Span | None = readback
            if readback.size <= _KEPT_READBACK:
                unwanted, self._spare = self._spare, readback
            if unwanted:
                self.buffers.destroy(unwanted)
        return chunks

    def _readback(self, size: int) -> Span:
        if self._spare and self._spare.size >= size:
            span, self._spare = self._spare, None
            return self.buffers.lend(span)
        return self.buffers.lend(self.buffers.create(size, "readback"))

    async def load(self, stage: GpuStage) -> None:
        self.buffers.check_open()
        programs, compiled = await self._programs.get([x.program for x in stage.dispatches])
        self._counts.programs_compiled += compiled
        for name, weight in stage.weights.items():
            if name not in self.buffers.places:
                self._source.check()
                await self.buffers.upload(name, weight, self._source.release)
        starts, sources = [0], []
        for dispatch in stage.dispatches:
            count = len(dispatch.uniforms)
            sources += [*dispatch.uniforms, *[0] * (padded(count or 1, _UNIFORM_WORDS) - count)]
            starts.append(len(sources))
        with self._gpu.exclusive():
            if stage.faults and not self._fault:
                self._fault = self.buffers.create(8, "storage")
            if stage not in self._bound and stage.weights.keys() <= self.buffers.places.keys():
                uniforms = self.buffers.create(4 * max(starts[-1], 1), "uniform")
                self._bound[stage] = _Bound(programs, starts, np.array(sources, np.int32), uniforms)

    def _recording(self, turn: _Turn, bound: _Bound) -> Recording:
        stage, registers, held = turn.stage, turn.registers, turn.places.maps[0]
        if bound.registers is not registers:
            self._reserve([max([registers[size] for size in sizes]) for sizes in stage.slots])
            words = np.array([value % 2**32 for value in registers], np.uint32)
            write(self._gpu, bound.uniforms.buffer, words[bound.sources])
        elif bound.held == held:
            return bound.recording
        counts = [registers[dispatch.workgroups] for dispatch in stage.dispatches]
        if bound.held != held or bound.counts != counts:
            commands = []
            for index, (program, count) in enumerate(zip(bound.programs, counts, strict=True)):
                if bound.held != held:
                    self._group(stage, bound, index, turn.places)
                grid = min(count, _GRID_WIDTH), -(-count // _GRID_WIDTH)
                commands.append(Command(program, bound.groups[index][1], *grid))
            bound.recording = self._gpu.record(commands)
        bound.registers, bound.held, bound.counts = registers, held, counts
        return bound.recording

    def _reserve(self, sizes: list[int]) -> None:
        """All stages are bound again when a buffer grows, so a size seen before costs nothing."""
        pool = self.buffers.places
        if all(slot in pool and pool[slot].size >= size for slot, size in enumerate(sizes)):
            return
        for bound in self._bound.values():
            bound.registers = bound.held = None
        for slot, size in enumerate(sizes):
            self.buffers.reserve(slot, size)
        for stage, bound in self._bound.items():
            for index in () if stage.residents or stage.leases else bound.groups:
                self._group(stage, bound, index, pool)

    def _group(
        self, stage: GpuStage, bound: _Bound, index: int, places: Mapping[Place, Span]
    ) -> None:
        dispatch = stage.dispatches[index]
        spans = [places[place] for place in dispatch.buffers]
        if index not in bound.groups or bound.groups[index][0] != spans:
            start, end = bound.starts[index : index + 2]
            uniforms = Span(bound.uniforms.buffer, 4 * start, 4 * (end - start))
            fault = [self._fault] if self._fault and dispatch.program.reports_faults else []
            group = self._gpu.bind(bound.programs[index], [uniforms, *spans, *fault])
            bound.groups[index] = spans, group
            self._counts.bind_groups_created += 1
