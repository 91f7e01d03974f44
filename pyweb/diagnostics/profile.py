"""The time of each dispatch, from timestamp queries."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pyweb.diagnostics.explain import Session
from pyweb.runtime.plan import Dispatch
from pyweb.runtime.replay import Timings


async def profile(session: Session, feeds: Mapping[str, Any]) -> dict[Dispatch, float] | None:
    """Seconds, summed over the turns of a loop. None if the device cannot tell."""
    engine = session._engine
    if not (engine.gpu and engine.gpu.can_time):
        return None
    await engine.run(None, feeds)  # some drivers finish compiling at the first dispatch
    timings: Timings = []
    await engine.run(None, feeds, timings)
    totals: dict[Dispatch, float] = defaultdict(float)
    for dispatch, seconds in timings:
        totals[dispatch] += seconds
    return totals
