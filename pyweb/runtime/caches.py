"""The two caches. Each forgets what was used least recently."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb.devices.protocol import BindingType, Gpu, Program, Shader
from pyweb.errors import DeviceError
from pyweb.kernels.custom import blamed
from pyweb.kernels.key import ProgramKey
from pyweb.kernels.wgsl import render
from pyweb.runtime.plan import Plan
from pyweb.runtime.values import leaves, signature

MAX_PROGRAMS = 512
MAX_PLANS = 128


class ProgramCache:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._programs: OrderedDict[ProgramKey, Program] = OrderedDict()

    async def get(self, keys: Sequence[ProgramKey]) -> tuple[list[Program], int]:
        """Those that are missing are compiled together, and counted."""
        with self._gpu.exclusive():
            found = {key: self._programs.get(key) for key in keys}
        missing = [key for key, program in found.items() if program is None]
        if missing:
            found |= zip(missing, await self._compiled(missing), strict=True)
        with self._gpu.exclusive():
            for key, program in found.items():
                self._programs[key] = program
                self._programs.move_to_end(key)
            while len(self._programs) > MAX_PROGRAMS:
                self._programs.popitem(last=False)
        return [found[key] for key in keys], len(missing)

    async def _compiled(self, keys: Sequence[ProgramKey]) -> list[Program]:
        custom = [key for key in keys if key.custom]
        own = [key for key in keys if not key.custom]
        programs = dict(zip(own, await self._gpu.compile(list(map(_shader, own))), strict=True))
        for key in custom:
            try:
                (programs[key],) = await self._gpu.compile([_shader(key)])
            except DeviceError as error:
                raise (error if self._gpu.is_lost else blamed(key, error)) from None
        return [programs[key] for key in keys]


def _shader(key: ProgramKey) -> Shader:
    bindings: list[BindingType] = ["uniform", "storage"]
    bindings += ["read-only-storage" for _ in key.inputs]
    bindings += ["storage"] if key.reports_faults else []
    return Shader(render(key), tuple(bindings), key.features)


@dataclass(eq=False)
class _Entry:
    start: Hashable
    plan: Plan
    numbers: list[int] | None = None  # the tape's inputs in the last run, and what they gave
    registers: list[int] | None = None

    def match(self, values: Mapping[str, Any]) -> list[int] | None:
        plan = self.plan
        read = [values[name] for name in plan.reads]
        if signature(read) != plan.signature:
            return None
        arrays = list(leaves(read))
        for number, array in plan.pinned.items():
            if arrays[number].shape != array.shape or arrays[number].tobytes() != array.tobytes():
                return None
        try:
            numbers = [
                int(arrays[number].flat[index]) if is_element else arrays[number].shape[index]
                for number, is_element, index in plan.symbols
            ]
        except IndexError:
            return None
        if numbers != self.numbers:
            if (registers := plan.tape.run(numbers)) is None:
                return None
            self.numbers, self.registers = numbers, registers
        return self.registers


class PlanCache:
    """`start` is what no guard covers: the routine, the position in it, and the names at hand."""

    def __init__(self) -> None:
        self.built = 0
        self._recent: OrderedDict[_Entry, None] = OrderedDict()
        self._starts: dict[Hashable, list[_Entry]] = {}

    def __iter__(self) -> Iterator[Plan]:
        return (entry.plan for entry in self._recent)

    def find(self, start: Hashable, values: Mapping[str, Any]) -> tuple[Plan, list[int]] | None:
        for entry in self._starts.get(start, ()):
            if (registers := entry.match(values)) is not None:
                self._recent.move_to_end(entry)
                return entry.plan, registers
        return None

    def clear(self) -> None:
        self._recent.clear()
        self._starts.clear()

    def add(self, start: Hashable, plan: Plan) -> bool:
        """Tells whether another was forgotten for it."""
        entry = _Entry(start, plan)
        self.built += 1
        self._recent[entry] = None
        self._starts.setdefault(start, []).insert(0, entry)
        if len(self._recent) <= MAX_PLANS:
            return False
        oldest, _ = self._recent.popitem(last=False)
        self._starts[oldest.start].remove(oldest)
        if not self._starts[oldest.start]:
            del self._starts[oldest.start]
        return True
