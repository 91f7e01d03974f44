"""The compiled programs of one device, which all its sessions share."""

import re
from collections.abc import Sequence

from pyweb._waiting import Mutex
from pyweb.devices.protocol import BindingType, Gpu, Pipeline, Shader
from pyweb.errors import DeviceError, ModelError
from pyweb.plan.schema import Program

MAX_PROGRAMS = 512
_POSITION = re.compile(r":(\d+):\d+")  # as both wgpu and Chromium write a line and a column


class ProgramCache:
    """Caches pipelines, and evicts the least recently used. A bound stage keeps its own alive."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._epoch = gpu.epoch
        self._pipelines: dict[Program, Pipeline] = {}
        self._compiling = Mutex()

    async def get(self, programs: Sequence[Program]) -> tuple[list[Pipeline], int]:
        """Returns the pipelines for distinct programs, and how many had to be compiled.

        Callers take turns, so a program that several ask for at once is compiled once.
        """
        return await self._compiling.run(self._get, programs)

    async def _get(self, programs: Sequence[Program]) -> tuple[list[Pipeline], int]:
        epoch = self.gpu.epoch
        if self._epoch is not epoch:
            self._pipelines = {}
            self._epoch = epoch
        cached = self._pipelines
        missing = list(dict.fromkeys(x for x in programs if x not in cached))
        own = [x for x in missing if x.user_kernel is None]
        if own:
            cached |= zip(own, await self.gpu.compile(list(map(_shader, own))), strict=True)
        for program in (x for x in missing if x.user_kernel is not None):
            cached[program] = await self._compile_users(program)
        for program in programs:
            cached[program] = cached.pop(program)
        pipelines = [cached[program] for program in programs]
        for program in list(cached)[:-MAX_PROGRAMS]:
            del cached[program]
        return pipelines, len(missing)

    async def _compile_users(self, program: Program) -> Pipeline:
        """Compiles a program alone, so that an error can point into the user's own lines."""
        try:
            (pipeline,) = await self.gpu.compile([_shader(program)])
        except DeviceError as error:
            if self.gpu.is_lost:
                raise
            reason, lines = str(error).partition(": ")[2], program.wgsl.split("\n")
            numbers = [
                n for n in map(int, _POSITION.findall(reason)) if 1 <= n <= program.user_lines
            ]
            location = f", at line {numbers[0]}: {lines[numbers[0] - 1].strip()}" if numbers else ""
            raise ModelError(
                f"the WGSL of {program.user_kernel} does not compile{location}\n{reason}"
            ) from None
        return pipeline


def _shader(program: Program) -> Shader:
    bindings: list[BindingType] = ["uniform", "storage"]
    bindings += ["read-only-storage" for _ in range(program.inputs - program.updated)]
    bindings += ["storage" for _ in range(program.updated)]
    if program.reports_faults:
        bindings.append("storage")
    return Shader(program.wgsl, tuple(bindings), program.features)
