"""The time of each dispatch, from timestamp queries."""

from collections.abc import Mapping
from typing import Any

from pyweb.diagnostics.explain import Session
from pyweb.runtime.replay import Timings


async def profile(session: Session, feeds: Mapping[str, Any]) -> list[float] | None:
    """Seconds, in the order that `explain` lists the kernels. None if the device cannot tell."""
    engine = session._engine
    if not (engine.gpu and engine.gpu.can_time):
        return None
    await engine.run(None, feeds)  # some drivers finish compiling at the first dispatch
    timings: Timings = []
    await engine.run(None, feeds, timings)
    return [seconds for _, seconds in timings]
