"""Measures an adapter's peak arithmetic rate and bandwidth, with two dedicated shaders."""

from typing import NamedTuple

from pyweb.devices.protocol import Command, Gpu, Shader
from pyweb.errors import DeviceError
from pyweb.executor.buffers import create
from pyweb.executor.timing import durations
from pyweb.kernels.codegen.wgsl import standalone

_FMA = {"chains": 3, "rounds": 32, "trips": 32}
_RUNS = 6


class Ceilings(NamedTuple):
    """The most operations, and the most bytes moved, in a second."""

    operations: float
    bytes: float

    def share(self, seconds: float, operations: int, moved: int) -> float:
        """Returns the larger of the fractions of the two ceilings that some work reached."""
        return max(operations / self.operations, moved / self.bytes) / seconds if seconds else 0.0


async def ceilings(gpu: Gpu) -> Ceilings:
    """Measures a device that has timestamp queries."""
    # Hardware needs more work to fill it, and buffers that outgrow its caches.
    workers, movers = (2**16, 2**20) if gpu.adapter.is_software else (2**21, 2**22 - 64)
    operations_a_worker = 2 * 4 * _FMA["chains"] * _FMA["rounds"] * _FMA["trips"]
    computing = await _seconds(gpu, standalone("ceilings/fma", **_FMA), workers)
    copying = await _seconds(gpu, standalone("ceilings/copy"), movers)
    return Ceilings(operations_a_worker * workers / computing, 32 * movers / copying)


async def _seconds(gpu: Gpu, source: str, invocations: int) -> float:
    """Returns the time of a shader's fastest run."""
    (pipeline,) = await gpu.compile([Shader(source, ("storage", "read-only-storage"))])
    with gpu.exclusive():
        spans = [create(gpu, 16 * invocations, "storage") for _ in range(2)]
        command = Command(pipeline, gpu.bind(pipeline, spans), x=invocations // 64, y=1)
        stamps = gpu.stamp(gpu.record([[command]] * _RUNS))
    samples = durations(await gpu.read_stamps(stamps))
    with gpu.exclusive():
        for span in spans:
            gpu.destroy(span.buffer)
    if not any(samples):
        raise DeviceError("the adapter's timestamps are not valid.")
    return min(filter(None, samples)) / 1e9
