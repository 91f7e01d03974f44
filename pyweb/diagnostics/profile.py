"""The time of each dispatch, from timestamp queries."""

import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyweb.diagnostics.explain import KernelReport
from pyweb.diagnostics.timeline import Timeline
from pyweb.executor.executor import Controls
from pyweb.executor.timing import Timing
from pyweb.loader.engine import Engine
from pyweb.plan.schema import Dispatch, GpuStage


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What one dispatch costs in one run, summed over all iterations of a loop."""

    kernel: KernelReport
    seconds: float
    operations: int
    bytes: int


async def profile(
    engine: Engine, feeds: Mapping[str, Any], *, repeats: int, timeline: Timeline | None
) -> list[Cost] | None:
    """Returns each dispatch's median cost over warm runs, or None without valid timestamps."""

    async def run(controls: Controls) -> object:
        return await engine.run(None, feeds, controls=controls)

    return await profile_runs(engine, run, repeats=repeats, timeline=timeline)


async def profile_runs(
    engine: Engine,
    run: Callable[[Controls], Awaitable[object]],
    *,
    repeats: int,
    timeline: Timeline | None,
) -> list[Cost] | None:
    """Does what `profile` does, for any way of running an engine."""
    if not (engine.gpu and engine.gpu.can_time):
        return None
    # Some drivers finish compiling at the first dispatch.
    await run(Controls(is_rehearsal=True))
    samples: dict[tuple[GpuStage, Dispatch], list[list[Timing]]]
    samples = defaultdict(lambda: [[] for _ in range(repeats)])
    registers: dict[GpuStage, list[int]] = {}
    for repeat in range(repeats):
        timings: list[Timing] = []
        start = time.perf_counter()
        controls = Controls(timings=timings, is_rehearsal=True)
        await run(controls)
        registers |= {y: sizes for x, sizes in controls.plans.items() for y in x.gpu_stages}
        if timeline:
            timeline.add(timings, start=start, seconds=time.perf_counter() - start)
        for x in timings:
            samples[x.stage, x.dispatch][repeat].append(x)
    times = {
        key: [
            sum(x.seconds for x in iterations)
            for iterations in runs
            if all(x.is_valid for x in iterations)
        ]
        for key, runs in samples.items()
    }
    if not all(times.values()):
        return None
    return [
        Cost(
            kernel=KernelReport.of(stage, dispatch, registers[stage]),
            seconds=statistics.median(times[stage, dispatch]),
            operations=sum(x.operations for x in runs[-1]),
            bytes=sum(x.bytes for x in runs[-1]),
        )
        for (stage, dispatch), runs in samples.items()
    ]
