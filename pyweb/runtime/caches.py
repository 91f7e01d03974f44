"""The two caches. Each forgets what was used least recently."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pyweb.devices.protocol import Access, Gpu, Program, Shader
from pyweb.kernels.key import ProgramKey
from pyweb.kernels.wgsl import render
from pyweb.runtime.plan import Plan
from pyweb.tensor.dtypes import Array

MAX_PROGRAMS = 512
MAX_PLANS = 32


class ProgramCache:
    def __init__(self, gpu: Gpu) -> None:
        self.compiled = 0
        self._gpu = gpu
        self._programs: OrderedDict[ProgramKey, Program] = OrderedDict()

    async def get(self, keys: Sequence[ProgramKey]) -> list[Program]:
        """Those that are missing are compiled together."""
        with self._gpu.exclusive():
            found = {key: self._programs.get(key) for key in keys}
        missing = [key for key, program in found.items() if program is None]
        if missing:
            found |= zip(missing, await self._gpu.compile(list(map(_shader, missing))), strict=True)
        with self._gpu.exclusive():
            self.compiled += len(missing)
            for key, program in found.items():
                self._programs[key] = program
                self._programs.move_to_end(key)
            while len(self._programs) > MAX_PROGRAMS:
                self._programs.popitem(last=False)
        return [found[key] for key in keys]


def _shader(key: ProgramKey) -> Shader:
    bindings: list[Access] = ["uniform", "storage"]
    bindings += ["read-only-storage" for _ in key.inputs]
    bindings += ["storage"] if key.reports_faults else []
    return Shader(render(key), tuple(bindings))


@dataclass
class _Entry:
    request: Hashable
    plan: Plan
    axes: list[int]
    registers: list[int]


class PlanCache:
    """A request is what no guard covers: the outputs wanted, and the feeds' names and ranks."""

    def __init__(self) -> None:
        self.built = 0
        self._entries: list[_Entry] = []

    def __iter__(self) -> Iterator[Plan]:
        return (entry.plan for entry in self._entries)

    def find(self, request: Hashable, feeds: Mapping[str, Array]) -> tuple[Plan, list[int]] | None:
        axes = _axes(feeds)
        for place, entry in enumerate(self._entries):
            plan = entry.plan
            if entry.request != request:
                continue
            if not all(np.array_equal(feeds[name], array) for name, array in plan.pinned.items()):
                continue
            registers = entry.registers if axes == entry.axes else plan.tape.run(axes)
            if registers is not None:
                entry.axes, entry.registers = axes, registers
                self._entries.insert(0, self._entries.pop(place))
                return plan, registers
        return None

    def add(self, request: Hashable, feeds: Mapping[str, Array], plan: Plan) -> list[int]:
        axes = _axes(feeds)
        registers = plan.tape.run(axes)
        assert registers is not None, "a plan holds for the feeds that it was traced with"
        self.built += 1
        self._entries = [_Entry(request, plan, axes, registers), *self._entries][:MAX_PLANS]
        return registers


def _axes(feeds: Mapping[str, Array]) -> list[int]:
    return [size for array in feeds.values() for size in array.shape]
