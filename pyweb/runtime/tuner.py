"""Times other tilings of a model's kernels, in the whole model and on its real inputs."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pyweb._logging import INFO, WARNING
from pyweb.errors import DeviceError, DeviceLostError
from pyweb.kernels.choice import Tunable
from pyweb.runtime import tuning_file
from pyweb.runtime.agreement import distance, tolerance_for
from pyweb.runtime.engine import Engine
from pyweb.runtime.interpreter import Controls
from pyweb.runtime.replay import Timing

_RUNS = 3  # the fastest counts; the first may include compiling
_GAIN = 0.95  # what is no faster than this may be noise


class Trial(NamedTuple):
    key: str
    tiling: str
    nanoseconds: int | None  # None if its result was wrong
    left: int  # trials


class Tuner:
    def __init__(self, engine: Engine, path: Path | None, seconds: float) -> None:
        self.seconds = seconds  # of the budget that is left
        self._engine, self.path = engine, path
        self._met: set[str] = set()

    @staticmethod
    async def open(engine: Engine, place: str | None, seconds: float) -> "Tuner":
        """Gives the engine what the file holds for its adapter."""
        if not engine.gpu:
            return Tuner(engine, None, 0)
        if seconds and not engine.gpu.can_time:
            engine.settings.log(WARNING, "the adapter has no timestamp queries to tune with.")
            seconds = 0
        path = Path(place) if place and tuning_file.is_path(place) else None
        if place and not (seconds and path and not path.exists()):
            adapters, name = await tuning_file.read(place), engine.gpu.adapter.name
            if adapters is None:
                path = None
            elif name in adapters:
                engine.tuned = adapters[name]
            elif not seconds:
                tuning_file.warn(place, f"it is for {list(adapters)}, not for {name!r}")
        return Tuner(engine, path, seconds)

    async def tune(
        self, feeds: Mapping[str, Any], report: Callable[[Trial], None] | None = None
    ) -> None:
        """The kernels that are new, the costliest first, while the budget lasts."""
        shapes = repr([(name, getattr(x, "shape", None)) for name, x in dict(feeds).items()])
        if shapes in self._met:
            return
        self._met.add(shapes)
        engine, start = self._engine, time.perf_counter()
        budget, self.seconds = self.seconds, 0  # overlapping runs do not tune as well
        try:
            found = await self._search(feeds, start + budget, report or self._log)
        finally:
            self.seconds = budget - (time.perf_counter() - start)
        engine.tuned = {**engine.tuned, **found}
        if found and engine.gpu:
            self.save(engine.gpu.adapter.name)

    def save(self, adapter: str) -> None:
        try:
            if self.path:
                tuning_file.add(self.path, adapter, self._engine.tuned)
        except (OSError, ValueError) as error:
            tuning_file.warn(str(self.path), f"it cannot be written: {error}")

    def _log(self, trial: Trial) -> None:
        self._engine.settings.log(INFO, "tuning %s as %s: %s ns; %d trials left", *trial)

    async def _search(
        self, feeds: Mapping[str, Any], deadline: float, report: Callable[[Trial], None]
    ) -> dict[str, str]:
        known = self._engine.tuned
        wanted, times = await self._timed(feeds, known)
        new = [x for x, _ in times.most_common() if x.key not in known and x.candidates[1:]]
        left = sum(len(x.candidates) for x in new)
        found: dict[str, str] = {}
        for tunable in new:
            best, least = tunable.candidates[0], _GAIN * times[tunable]
            for tiling in tunable.candidates:
                if time.perf_counter() > deadline:
                    return found  # a kernel that was not tried in full is left for another time
                taken: int | None = times[tunable]
                if tiling != tunable.candidates[0]:
                    taken = await self._tried(feeds, tunable, tiling, wanted)
                left -= 1
                report(Trial(tunable.key, tiling, taken, left))
                if taken and taken < least:
                    best, least = tiling, taken
            found[tunable.key] = best
        return found

    async def _tried(
        self, feeds: Mapping[str, Any], tunable: Tunable, tiling: str, wanted: list[Any]
    ) -> int | None:
        try:
            got, times = await self._timed(feeds, {**self._engine.tuned, tunable.key: tiling})
        except DeviceLostError:
            raise
        except DeviceError:  # a driver may refuse a large tile
            return None
        is_right = all(distance(a, b) <= tolerance_for(b) for a, b in zip(got, wanted, strict=True))
        return times[tunable] if is_right else None

    async def _timed(
        self, feeds: Mapping[str, Any], tuned: Mapping[str, str]
    ) -> tuple[list[Any], Counter[Tunable]]:
        """In nanoseconds."""
        least: Counter[Tunable] = Counter()
        for _ in range(_RUNS):
            timings: list[Timing] = []
            outputs = await self._engine.run(None, feeds, Controls(timings, tuned=tuned))
            times: Counter[Tunable] = Counter()
            for x in timings:
                times.update(
                    {x.dispatch.tunable: round(1e9 * x.seconds)} if x.dispatch.tunable else {}
                )
            least = least & times if least else times
        return outputs, least
