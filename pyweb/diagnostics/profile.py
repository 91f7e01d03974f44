"""The time of each dispatch, from timestamp queries."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyweb._waiting import block
from pyweb.diagnostics.explain import Kernel, Session, kernel_of
from pyweb.diagnostics.timeline import Timeline
from pyweb.runtime.interpreter import Controls
from pyweb.runtime.plan import Dispatch
from pyweb.runtime.replay import Timing


@dataclass(frozen=True)
class Cost:
    """Of one dispatch in one run, over all the turns of a loop."""

    kernel: Kernel
    seconds: float
    operations: int
    bytes: int


def profile(
    session: Session, feeds: Mapping[str, Any], repeats: int, timeline: Timeline | None = None
) -> list[Cost] | None:
    return block(profiled(session, feeds, repeats, timeline))


async def profiled(
    session: Session, feeds: Mapping[str, Any], repeats: int = 1, timeline: Timeline | None = None
) -> list[Cost] | None:
    """Medians of warm runs. None if the device cannot tell."""
    engine = session._engine
    if not (engine.gpu and engine.gpu.can_time):
        return None
    await engine.run(None, feeds)  # some drivers finish compiling at the first dispatch
    samples: dict[Dispatch, list[list[Timing]]] = defaultdict(lambda: [[] for _ in range(repeats)])
    for run in range(repeats):
        timings: list[Timing] = []
        start = time.perf_counter()
        await engine.run(None, feeds, Controls(timings))
        if timeline:
            timeline.add("", start, time.perf_counter() - start, timings)
        for x in timings:
            samples[x.dispatch][run].append(x)
    return [
        Cost(
            kernel_of(dispatch),
            statistics.median(sum(x.seconds for x in turns) for turns in runs),
            sum(x.operations for x in runs[-1]),
            sum(x.bytes for x in runs[-1]),
        )
        for dispatch, runs in samples.items()
    ]
