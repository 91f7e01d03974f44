"""A GPU stage's objects on the device: its uniforms, its bind groups and its recorded commands.

They are cached from the last run, which the next one usually repeats. Ctrl-C may fall between any
two lines, so the mark that they are valid is cleared before a change, and set after it.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyweb.devices.protocol import BindGroup, Command, Copy, Pipeline, Recording, Span
from pyweb.executor.buffers import Buffers, write
from pyweb.executor.submissions import Launch, cut, launch_of
from pyweb.ir.dtypes import Array
from pyweb.plan.schema import BLOCK, EXECUTOR_WORDS, GRID_WIDTH, GpuStage, Place

_UNIFORM_WORDS = 64  # WebGPU aligns uniform bindings to 256 bytes
_KEPT_GROUPS = 4  # per dispatch, since a loop alternates between a few buffers
_ZERO = -1  # in place of a register


class Recorded(NamedTuple):
    """Recorded commands, with the sizes and buffers that their uniforms and bind groups hold."""

    registers: list[int]
    own: Mapping[Place, Span]  # the buffers that are no part of the pool
    launches: list[Launch]  # of each dispatch
    commands: list[Command | Copy]
    recording: Recording


@dataclass(kw_only=True)
class BoundStage:
    buffers: Buffers
    stage: GpuStage
    pipelines: Sequence[Pipeline]
    fault: Span | None
    uniforms: Span
    starts: list[int]  # of each dispatch's uniforms, in words; the last is their end
    sources: Array  # the register of each word

    # Each dispatch's latest bind groups with their buffers, the current one first.
    _groups: dict[int, list[tuple[list[Span], BindGroup]]] = field(default_factory=dict)
    _recorded: Recorded | None = None
    _counting: Span | None = None  # 0, 1, 2, ...: the source of pass and slice numbers

    @staticmethod
    def create(
        stage: GpuStage, pipelines: Sequence[Pipeline], buffers: Buffers, fault: Span | None
    ) -> "BoundStage":
        starts, sources = [0], []
        for dispatch in stage.dispatches:
            words = [*[_ZERO] * EXECUTOR_WORDS, *dispatch.uniforms]
            sources += words + [_ZERO] * (-len(words) % _UNIFORM_WORDS)
            starts.append(len(sources))
        return BoundStage(
            buffers=buffers,
            stage=stage,
            pipelines=pipelines,
            fault=fault,
            uniforms=buffers.create(4 * max(starts[-1], 1), "uniform"),
            starts=starts,
            sources=np.array(sources, np.int32),
        )

    def is_ready_for(self, registers: list[int]) -> bool:
        """Returns whether the last run had these sizes, and the pool has not changed since."""
        return self._recorded is not None and self._recorded.registers is registers

    def invalidate(self) -> None:
        """Drops the recorded commands.

        It must be called before a buffer of the pool is replaced.
        """
        self._recorded = None

    def forget_bind_groups(self) -> None:
        self._recorded = None
        self._groups.clear()

    def record(self, registers: list[int], places: ChainMap[Place, Span]) -> tuple[Recorded, int]:
        """Returns the commands for a run, and how many bind groups had to be created.

        The first map of `places` has the buffers of the run's own arrays.
        """
        last, own = self._recorded, places.maps[0]
        has_sizes = last is not None and last.registers is registers
        has_buffers = last is not None and last.own == own
        if last and has_sizes and has_buffers:
            return last, 0
        self._recorded = None
        if not has_sizes:
            write(self.buffers.gpu, self.uniforms.buffer, self.uniform_words(registers))
        indices = range(len(self.stage.dispatches))
        created = 0 if has_buffers else sum(self._bind(index, places) for index in indices)
        launches = self.launches(registers)
        if last and has_buffers and last.launches == launches:
            self._recorded = last._replace(registers=registers)
        else:
            (commands,) = self.commands([launches])
            recording = self.buffers.gpu.record(cut(commands))
            self._recorded = Recorded(
                registers, own, launches, commands=commands, recording=recording
            )
        return self._recorded, created

    def launches(self, registers: Sequence[int]) -> list[Launch]:
        """Returns how each dispatch is run at these sizes."""
        return [
            launch_of(
                registers[x.workgroups],
                1 if x.passes is None else registers[x.passes],
                registers[x.operations],
                registers[x.traffic],
            )
            for x in self.stage.dispatches
        ]

    def commands(self, runs: Sequence[Sequence[Launch]]) -> list[list[Command | Copy]]:
        """Returns the commands for each list of launches, on the buffers that were bound last."""
        counts = (max(x.passes, x.firsts[-1] // BLOCK + 1) for run in runs for x in run)
        self._count_to(max(counts, default=0))
        return [
            [y for index, x in enumerate(run) for y in self._commands(index, x)] for run in runs
        ]

    def uniform_words(self, registers: list[int]) -> Array:
        words = np.array([value % 2**32 for value in registers] + [0], np.uint32)
        return words[self.sources]

    def destroy(self) -> None:
        for span in filter(None, (self.uniforms, self._counting)):
            self.buffers.destroy(span)

    def bind_again(self, pool: Mapping[Place, Span]) -> int:
        """Updates the bind groups after the pool has grown, and returns how many are new."""
        if self.stage.residents or self.stage.allocations:
            return 0  # its next run has buffers of its own, and binds them then
        return sum(self._bind(index, pool) for index in self._groups)

    def _count_to(self, end: int) -> None:
        if end > 1 and (self._counting is None or self._counting.size < 4 * end):
            old, new = self._counting, self.buffers.create(8 * end, "storage")
            write(self.buffers.gpu, new.buffer, np.arange(2 * end, dtype=np.uint32))
            self._counting = new
            if old:
                self.buffers.destroy(old)

    def _commands(self, index: int, launch: Launch) -> Iterator[Command | Copy]:
        pipeline, firsts = self.pipelines[self.stage.dispatches[index].program], launch.firsts
        for pass_index in range(launch.passes):
            if launch.passes > 1:
                yield self._set_uniform(self.starts[index] + 1, pass_index)
            for first in firsts:
                if len(firsts) > 1:
                    yield self._set_uniform(self.starts[index], first // BLOCK)
                count = min(launch.at_once, launch.workgroups - first)
                width, height = min(count, GRID_WIDTH), -(-count // GRID_WIDTH)
                yield Command(
                    pipeline, self._groups[index][0][1], x=width, y=height, work=launch.work
                )

    def _set_uniform(self, word: int, value: int) -> Copy:
        assert self._counting
        return Copy(Span(self._counting.buffer, 4 * value, 4), self.uniforms.buffer, 4 * word)

    def _bind(self, index: int, places: Mapping[Place, Span]) -> bool:
        """Binds a dispatch to its buffers, and returns whether that took a new bind group."""
        dispatch = self.stage.dispatches[index]
        spans = [places[place] for place in dispatch.buffers]
        known = self._groups.get(index, [])
        for position, entry in enumerate(known):
            if entry[0] == spans:
                self._groups[index] = [entry, *known[:position], *known[position + 1 :]]
                return False
        start, end = self.starts[index : index + 2]
        bound = [Span(self.uniforms.buffer, 4 * start, 4 * (end - start)), *spans]
        if self.fault and self.stage.programs[dispatch.program].reports_faults:
            bound.append(self.fault)
        group = self.buffers.gpu.bind(self.pipelines[dispatch.program], bound)
        self._groups[index] = [(spans, group), *known[: _KEPT_GROUPS - 1]]
        return True
