"""Runs the GPU stages of plans: one write for each input, one submission and one readback.

All that touches the shared pool happens under the device's lock and without waiting. What a run
waits for is a readback buffer of its own, so runs may overlap.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pyweb.devices.protocol import BindGroup, Command, Gpu, Program, Span
from pyweb.errors import InputError
from pyweb.runtime.buffers import Buffers, padded
from pyweb.runtime.caches import ProgramCache
from pyweb.runtime.plan import GpuStage
from pyweb.sources.source import Source
from pyweb.tensor.dtypes import Array
from pyweb.tensor.primitives import index_fault

_UNIFORM_WORDS = 64  # WebGPU aligns uniform bindings to 256 bytes
_GRID_WIDTH = 32768  # as `flat` in the shaders has it
_NO_FAULT = np.array([2**32 - 1], np.uint32)
_KEPT_READBACK = 2**20  # a larger buffer costs more to hold than to create again


@dataclass
class _Bound:
    """A stage's objects on the device, as they were for its last run."""

    programs: list[Program]
    starts: list[int]  # of each dispatch's uniforms, in words; the last is their end
    uniforms: Span
    groups: dict[int, tuple[list[Span], BindGroup]] = field(default_factory=dict)
    commands: list[Command] = field(default_factory=list)
    registers: list[int] | None = None  # that the commands were made for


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

    async def run(self, stage: GpuStage, registers: list[int], arrays: dict[int, Array]) -> None:
        bound = self._bound.get(stage)
        if bound:
            programs = bound.programs
        else:
            programs = [await self.programs.get(x.program) for x in stage.dispatches]
        shapes = [[registers[axis] for axis in result.shape] for result in stage.results]
        counts = list(map(math.prod, shapes))
        sizes = [
            padded(n * x.dtype.bits // 8, 8) for n, x in zip(counts, stage.results, strict=True)
        ]
        sizes += [4] if stage.faults else []
        with self._gpu.exclusive():
            commands = self._commands(stage, programs, registers)
            readback = self._submit(stage, commands, arrays, sizes)
        chunks = await self._read(readback, sizes)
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

    def _load(self, stage: GpuStage, programs: list[Program]) -> _Bound:
        for name, weight in stage.weights.items():
            if name not in self.buffers.places:
                self._source.check()
                self.buffers.upload(name, weight)
                self._source.release()
        starts = [0]
        for dispatch in stage.dispatches:
            starts.append(starts[-1] + padded(len(dispatch.uniforms) or 1, _UNIFORM_WORDS))
        return _Bound(programs, starts, self.buffers.create(4 * max(starts[-1], 1), "uniform"))

    def _commands(
        self, stage: GpuStage, programs: list[Program], registers: list[int]
    ) -> list[Command]:
        if stage not in self._bound:
            self._bound[stage] = self._load(stage, programs)
        bound = self._bound[stage]
        if bound.registers is registers:
            return bound.commands
        self._reserve([max(registers[size] for size in sizes) for sizes in stage.slots])
        bound.registers = None
        words = np.zeros(bound.starts[-1], np.uint32)
        bound.commands = []
        for index, (dispatch, start) in enumerate(
            zip(stage.dispatches, bound.starts, strict=False)
        ):
            values = [registers[register] % 2**32 for register in dispatch.uniforms]
            words[start : start + len(values)] = values
            count = registers[dispatch.workgroups]
            grid = min(count, _GRID_WIDTH), -(-count // _GRID_WIDTH)
            bound.commands.append(Command(programs[index], self._group(stage, bound, index), *grid))
        self.buffers.write(bound.uniforms.buffer, words)
        bound.registers = registers
        return bound.commands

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

    def _submit(
        self, stage: GpuStage, commands: list[Command], arrays: dict[int, Array], sizes: list[int]
    ) -> Span:
        places = self.buffers.places
        for array, slot in stage.inputs:
            self.buffers.write(places[slot].buffer, arrays[array])
        if stage.faults:
            self.buffers.write(self._fault.buffer, _NO_FAULT)
        sources = [*(places[result.place] for result in stage.results), self._fault]
        results = [Span(span.buffer, 0, size) for span, size in zip(sources, sizes, strict=False)]
        if self._spare and self._spare.size >= sum(sizes):
            readback, self._spare = self._spare, None
        else:
            readback = self.buffers.create(sum(sizes), "readback")
        self._gpu.submit(commands, results, readback.buffer)
        self.buffers.submitted()
        self.dispatches += len(commands)
        self.readbacks += 1
        return readback

    async def _read(self, readback: Span, sizes: Sequence[int]) -> list[bytearray]:
        try:
            chunks = await self._gpu.read(readback.buffer, sizes)
        except BaseException:
            # After a cancellation a thread may still map it, so it is dropped, not destroyed.
            self.buffers.bytes -= readback.size
            raise
        with self._gpu.exclusive():
            unwanted: Span | None = readback
            if readback.size <= _KEPT_READBACK:
                unwanted, self._spare = self._spare, readback
            if unwanted:
                self.buffers.destroy(unwanted)
        return chunks
