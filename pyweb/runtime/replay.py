"""Runs the GPU stages of plans: one write for each input, one submission and one readback.

All that touches the shared pool happens under the device's lock and without waiting. What a run
waits for is a readback buffer of its own, so runs may overlap.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pyweb.devices.protocol import BindGroup, Command, Gpu, Program, Recording, Span
from pyweb.errors import DeviceError, InputError
from pyweb.runtime.buffers import Buffers, padded
from pyweb.runtime.caches import ProgramCache
from pyweb.runtime.plan import Dispatch, GpuStage
from pyweb.sources.source import Source
from pyweb.tensor.dtypes import Array
from pyweb.tensor.primitives import index_fault

_UNIFORM_WORDS = 64  # WebGPU aligns uniform bindings to 256 bytes
_GRID_WIDTH = 32768  # as `flat` in the shaders has it
_NO_FAULT = np.array([2**32 - 1], np.uint32)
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


class Replayer:
    def __init__(self, gpu: Gpu, source: Source, describe: Callable[[int | None], str]) -> None:
        self.programs = ProgramCache(gpu)
        self.buffers = Buffers(gpu)
        self.bind_groups = self.dispatches = self.readbacks = 0
        self._gpu = gpu
        self._source = source
        self._describe = describe
        self._bound: dict[GpuStage, _Bound] = {}
        self._spare: Span | None = None
        with gpu.exclusive():
            self._fault = self.buffers.create(4, "storage")

    async def run(
        self,
        stage: GpuStage,
        registers: list[int],
        arrays: dict[int, Array],
        timings: Timings | None,
    ) -> None:
        shapes = [[registers[axis] for axis in result.shape] for result in stage.results]
        counts = list(map(math.prod, shapes))
        sizes = [
            padded(n * x.dtype.bits // 8, 8) for n, x in zip(counts, stage.results, strict=True)
        ]
        sizes += [4] if stage.faults else []

        def submit(recording: Recording, into: Span) -> None:
            sources = [
                *(self.buffers.places[result.place] for result in stage.results),
                self._fault,
            ]
            results = [
                Span(span.buffer, 0, size) for span, size in zip(sources, sizes, strict=False)
            ]
            self._gpu.submit(recording, results, into.buffer)

        if timings is not None and stage.dispatches:
            timings += await self._timed(stage, registers, arrays)
        chunks = await self._execute(stage, registers, arrays, sizes, submit)
        if stage.faults and chunks[-1] != _NO_FAULT.tobytes():
            node, size = stage.faults[int.from_bytes(chunks[-1], "little")]
            raise InputError(f"{self._describe(node)}: {index_fault(registers[size])}.")
        for result, chunk, count, shape in zip(stage.results, chunks, counts, shapes, strict=False):
            arrays[result.array] = np.frombuffer(chunk, result.dtype.numpy, count).reshape(shape)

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

    async def _timed(
        self, stage: GpuStage, registers: list[int], arrays: dict[int, Array]
    ) -> Timings:
        if not self._gpu.can_time:
            raise DeviceError(f"{self._gpu.adapter.name} offers no timestamp queries.")
        sizes = [16 * len(stage.dispatches)]
        (chunk,) = await self._execute(
            stage,
            registers,
            arrays,
            sizes,
            lambda commands, into: self._gpu.stamp(commands, into.buffer),
        )
        starts, ends = np.frombuffer(chunk, np.int64).reshape(-1, 2).T
        return list(
            zip(stage.dispatches, (np.maximum(ends - starts, 0) / 1e9).tolist(), strict=True)
        )

    async def _execute(
        self,
        stage: GpuStage,
        registers: list[int],
        arrays: dict[int, Array],
        sizes: Sequence[int],
        submit: Callable[[Recording, Span], None],
    ) -> list[bytearray]:
        while True:  # an overlapping run may evict the stage between its loading and its turn
            with self._gpu.exclusive():
                if bound := self._bound.get(stage):
                    recording = self._recording(stage, bound, registers)
                    for array, slot in stage.inputs:
                        self.buffers.write(self.buffers.places[slot].buffer, arrays[array])
                    if stage.faults:
                        self.buffers.write(self._fault.buffer, _NO_FAULT)
                    readback = self._readback(sum(sizes))
                    submit(recording, readback)
                    self.dispatches += len(stage.dispatches)
                    self.readbacks += 1
                    break
            await self._load(stage)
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

    def _recording(self, stage: GpuStage, bound: _Bound, registers: list[int]) -> Recording:
        if bound.registers is registers:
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
            commands.append(Command(bound.programs[index], self._group(stage, bound, index), *grid))
        self.buffers.write(bound.uniforms.buffer, words)
        bound.recording, bound.registers = self._gpu.record(commands), registers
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
                    for index in bound.groups:
                        self._group(stage, bound, index)

    def _group(self, stage: GpuStage, bound: _Bound, index: int) -> BindGroup:
        dispatch = stage.dispatches[index]
        spans = [self.buffers.places[place] for place in dispatch.buffers]
        if index not in bound.groups or bound.groups[index][0] != spans:
            start, end = bound.starts[index : index + 2]
            uniforms = Span(bound.uniforms.buffer, 4 * start, 4 * (end - start))
            fault = [self._fault] if dispatch.program.reports_faults else []
            group = self._gpu.bind(bound.programs[index], [uniforms, *spans, *fault])
            bound.groups[index] = spans, group
            self.bind_groups += 1
        return bound.groups[index][1]
