"""Runs the GPU stages of plans: one write for each input, one submission and one readback.

All that touches the shared pool happens under the device's lock and without waiting. What a run
waits for is a readback buffer of its own, so runs may overlap.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyweb.devices.protocol import BindGroup, Command, Gpu, Program, Recording, Span
from pyweb.errors import InputError
from pyweb.runtime.buffers import Buffers, Lease, padded
from pyweb.runtime.caches import ProgramCache
from pyweb.runtime.plan import Dispatch, GpuStage, Place
from pyweb.runtime.values import DeviceArray
from pyweb.sources.source import Source
from pyweb.tensor.primitives import index_fault

_UNIFORM_WORDS = 64  # WebGPU aligns uniform bindings to 256 bytes
_GRID_WIDTH = 32768  # as `flat` in the shaders has it
_NO_FAULT = np.array([2**32 - 1], np.uint32)
_MOST_UNREAD = 64  # submissions that a loop may queue before it waits for them
_KEPT_READBACK = 2**20  # a larger buffer costs more to hold than to create again

Timings = list[tuple[Dispatch, float]]  # in seconds


@dataclass
class _Bound:
    """A stage's objects on the device, as they were for its last run."""

    programs: list[Program]
    starts: list[int]  # of each dispatch's uniforms, in words; the last is their end
    uniforms: Span
    groups: dict[int, tuple[list[Span], BindGroup]] = field(default_factory=dict)
    recording: Recording = None
    registers: list[int] | None = None  # that the recording was made for
    held: Mapping[Place, Span] | None = None  # likewise


class _Turn(NamedTuple):
    """One run of a stage."""

    stage: GpuStage
    registers: list[int]
    arrays: dict[int, Any]
    places: ChainMap[Place, Span]  # its leases, then the pool and the weights


class Replayer:
    def __init__(self, gpu: Gpu, source: Source) -> None:
        self.programs = ProgramCache(gpu)
        self.buffers = Buffers(gpu)
        self.bind_groups = self.dispatches = self.readbacks = 0
        self._gpu = gpu
        self._source = source
        self._unread = 0
        self._bound: dict[GpuStage, _Bound] = {}
        self._spare: Span | None = None
        with gpu.exclusive():
            self._fault = self.buffers.create(4, "storage")

    async def run(
        self, stage: GpuStage, registers: list[int], arrays: dict[int, Any], timings: Timings | None
    ) -> None:
        shapes = {x: tuple(registers[axis] for axis in x.shape) for x in stage.results}
        read = [result for result in stage.results if result.is_read]
        sizes = [padded(math.prod(shapes[x]) * x.dtype.bits // 8, 8) for x in read]
        sizes += [4] if stage.faults else []
        leases: dict[Place, Lease] = {held: arrays[held.array].lease for held in stage.residents}
        if stage.leases:
            with self._gpu.exclusive():
                leases |= {held: self.buffers.lease(registers[size]) for held, size in stage.leases}
                self.buffers.trim()
        places = ChainMap(
            {place: lease.span for place, lease in leases.items()}, self.buffers.places
        )

        def submit(recording: Recording, into: Span) -> None:
            sources = [*(places[result.place] for result in read), self._fault]
            results = [Span(span.buffer, 0, n) for span, n in zip(sources, sizes, strict=False)]
            self._gpu.submit(recording, results, into.buffer)

        turn = _Turn(stage, registers, arrays, places)
        if timings is not None and stage.dispatches:
            timings += await self._timed(turn)
        chunks = await self._execute(turn, sizes, submit)
        if stage.faults and chunks[-1] != _NO_FAULT.tobytes():
            node, size = stage.faults[int.from_bytes(chunks[-1], "little")]
            raise InputError(f"{node}: {index_fault(registers[size])}.")
        for x, chunk in zip(read, chunks, strict=False):
            arrays[x.array] = np.frombuffer(chunk, x.dtype.numpy, math.prod(shapes[x])).reshape(
                shapes[x]
            )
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
            self._gpu.submit(self._gpu.record([]), parts, lease.span.buffer)
        return DeviceArray(lease, first.dtype, (len(arrays), *first.shape))

    def trim(self) -> None:
        with self._gpu.exclusive():
            self.buffers.trim()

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

    async def _timed(self, turn: _Turn) -> Timings:
        def submit(recording: Recording, into: Span) -> None:
            self._gpu.stamp(recording, into.buffer)

        dispatches = turn.stage.dispatches
        (chunk,) = await self._execute(turn, [16 * len(dispatches)], submit)
        starts, ends = np.frombuffer(chunk, np.int64).reshape(-1, 2).T
        return list(zip(dispatches, (np.maximum(ends - starts, 0) / 1e9).tolist(), strict=True))

    async def _execute(
        self, turn: _Turn, sizes: Sequence[int], submit: Callable[[Recording, Span], None]
    ) -> list[bytearray]:
        stage = turn.stage
        while True:  # an overlapping run may evict the stage between its loading and its turn
            with self._gpu.exclusive():
                if bound := self._bound.get(stage):
                    recording = self._recording(turn, bound)
                    for array, place in stage.inputs:
                        self.buffers.write(turn.places[place].buffer, turn.arrays[array])
                    if stage.faults:
                        self.buffers.write(self._fault.buffer, _NO_FAULT)
                    readback = self._readback(sum(sizes)) if sizes else self._fault
                    submit(recording, readback)
                    self.dispatches += len(stage.dispatches)
                    break
            await self._load(stage)
        if not sizes:
            self._unread += 1
            if not self._unread % _MOST_UNREAD:
                await self._gpu.flush()
            return []
        self.readbacks += 1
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

    async def _load(self, stage: GpuStage) -> None:
        self.buffers.check_open()
        programs = await self.programs.get([dispatch.program for dispatch in stage.dispatches])
        for name, weight in stage.weights.items():
            if name not in self.buffers.places:
                self._source.check()
                await self.buffers.upload(name, weight)
                self._source.release()
        starts = [0]
        for dispatch in stage.dispatches:
            starts.append(starts[-1] + padded(len(dispatch.uniforms) or 1, _UNIFORM_WORDS))
        with self._gpu.exclusive():
            if stage not in self._bound and stage.weights.keys() <= self.buffers.places.keys():
                uniforms = self.buffers.create(4 * max(starts[-1], 1), "uniform")
                self._bound[stage] = _Bound(programs, starts, uniforms)

    def _recording(self, turn: _Turn, bound: _Bound) -> Recording:
        stage, registers = turn.stage, turn.registers
        if bound.registers is registers and bound.held == turn.places.maps[0]:
            return bound.recording
        self._reserve([max(registers[size] for size in sizes) for sizes in stage.slots])
        bound.registers = None
        words = np.zeros(bound.starts[-1], np.uint32)
        commands = []
        for index, dispatch in enumerate(stage.dispatches):
            values = [registers[register] % 2**32 for register in dispatch.uniforms]
            words[bound.starts[index] :][: len(values)] = values
            count = registers[dispatch.workgroups]
            grid = min(count, _GRID_WIDTH), -(-count // _GRID_WIDTH)
            commands.append(
                Command(bound.programs[index], self._group(stage, bound, index, turn.places), *grid)
            )
        self.buffers.write(bound.uniforms.buffer, words)
        bound.recording, bound.registers = self._gpu.record(commands), registers
        bound.held = turn.places.maps[0]
        return bound.recording

    def _reserve(self, sizes: list[int]) -> None:
        """All stages are bound again when a buffer grows, so a size seen before costs nothing."""
        before = dict(self.buffers.places)
        try:
            for slot, size in enumerate(sizes):
                self.buffers.reserve(slot, size)
        finally:
            if any(self.buffers.places[place] is not span for place, span in before.items()):
                for stage, bound in self._bound.items():
                    bound.registers = None
                    for index in () if stage.residents or stage.leases else bound.groups:
                        self._group(stage, bound, index, self.buffers.places)

    def _group(
        self, stage: GpuStage, bound: _Bound, index: int, places: Mapping[Place, Span]
    ) -> BindGroup:
        dispatch = stage.dispatches[index]
        spans = [places[place] for place in dispatch.buffers]
        if index not in bound.groups or bound.groups[index][0] != spans:
            start, end = bound.starts[index : index + 2]
            uniforms = Span(bound.uniforms.buffer, 4 * start, 4 * (end - start))
            fault = [self._fault] if dispatch.program.reports_faults else []
            group = self._gpu.bind(bound.programs[index], [uniforms, *spans, *fault])
            bound.groups[index] = spans, group
            self.bind_groups += 1
        return bound.groups[index][1]
