"""Times other tilings of a model's kernels, in the whole model and on its real inputs."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pyweb._logging import INFO, WARNING
from pyweb.diagnostics import tuning_file
from pyweb.diagnostics.agreement import distance, tolerance_for, tolerance_of
from pyweb.errors import DeviceError, DeviceLostError
from pyweb.executor.executor import Controls
from pyweb.loader.engine import Engine
from pyweb.loader.planning import Planner
from pyweb.plan.schema import Tunable

_RUNS = 3  # the fastest counts; the first may include compiling
_GAIN = 0.95  # a smaller gain than this may be noise


class Trial(NamedTuple):
    """The time that one kernel took with one tiling."""

    key: str
    tiling: str
    nanoseconds: int | None  # None if its result was wrong, or it could not be timed
    left: int  # the trials that remain


class Tuner:
    """Tunes an engine within a budget of seconds, and adds the winners to the file at `path`."""

    def __init__(self, engine: Engine, path: Path | None, seconds: float) -> None:
        self.seconds = seconds  # of the budget that is left
        self._engine, self.path = engine, path
        self._met: set[str] = set()

    @staticmethod
    async def open(engine: Engine, location: str | None, seconds: float) -> "Tuner":
        """Loads the tunings at `location` for the engine's adapter, and returns a tuner."""
        if not (engine.gpu and (engine.plans.planner or seconds)):  # an export is tuned already
            return Tuner(engine, None, 0)
        if seconds and not engine.gpu.can_time:
            engine.settings.log(WARNING, "the adapter has no timestamp queries to tune with.")
            seconds = 0
        path = Path(location) if location and tuning_file.is_path(location) else None
        if location and not (seconds and path and not path.exists()):
            adapters, name = await tuning_file.read(location), engine.gpu.adapter.name
            if adapters is None:
                path = None
            elif name in adapters:
                engine.compiler.tune(adapters[name])
            elif not seconds:
                tuning_file.warn(location, f"it is for {list(adapters)}, not for {name!r}")
        return Tuner(engine, path, seconds)

    @property
    def winners(self) -> Mapping[str, str]:
        planner = self._engine.plans.planner
        return planner.target.tuned if planner else {}

    async def tune(
        self, feeds: Mapping[str, Any], report: Callable[[Trial], None] | None = None
    ) -> None:
        """Tunes the kernels that are new, the costliest first, while the budget lasts."""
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
        if found and engine.gpu:
            engine.compiler.tune({**self.winners, **found})
            self.save(engine.gpu.adapter.name)

    def save(self, adapter: str) -> None:
        try:
            if self.path and self.winners:
                tuning_file.add(self.path, adapter, self.winners)
        except (OSError, ValueError) as error:
            tuning_file.warn(str(self.path), f"it cannot be written: {error}")
            self.path = None

    def _log(self, trial: Trial) -> None:
        self._engine.settings.log(INFO, "tuning %s as %s: %s ns; %d trials left", *trial)

    async def _search(
        self, feeds: Mapping[str, Any], deadline: float, report: Callable[[Trial], None]
    ) -> dict[str, str]:
        """Returns the fastest tiling of each kernel that was tried in full before the deadline."""
        known = self.winners
        wanted, times = await self._time(feeds, self._engine.compiler.planner)
        new = [x for x, _ in times.most_common() if x.key not in known and x.candidates[1:]]
        left = sum(len(x.candidates) for x in new)
        found: dict[str, str] = {}
        for tunable in new:
            best, least = tunable.candidates[0], _GAIN * times[tunable]
            for tiling in tunable.candidates:
                taken: int | None = times[tunable]
                if tiling != tunable.candidates[0]:
                    if time.perf_counter() > deadline:
                        return found  # a kernel that was not tried in full is left for later
                    taken = await self._try(feeds, tunable, tiling, wanted=wanted)
                left -= 1
                report(Trial(tunable.key, tiling, nanoseconds=taken, left=left))
                if taken and taken < least:
                    best, least = tiling, taken
            found[tunable.key] = best
        return found

    async def _try(
        self, feeds: Mapping[str, Any], tunable: Tunable, tiling: str, *, wanted: list[Any]
    ) -> int | None:
        """Returns a kernel's time with a tiling, or None if it fails or changes the outputs."""
        planner = self._engine.compiler.planner_with({**self.winners, tunable.key: tiling})
        try:
            got, times = await self._time(feeds, planner)
        except DeviceLostError:
            raise
        except DeviceError:  # a driver may refuse a large tile
            return None
        least = tolerance_of(await self._engine.plans_for(feeds))
        pairs = zip(got, wanted, strict=True)
        is_right = all(distance(a, b) <= max(tolerance_for(b), least) for a, b in pairs)
        return (times[tunable] or None) if is_right else None

    async def _time(
        self, feeds: Mapping[str, Any], planner: Planner
    ) -> tuple[list[Any], Counter[Tunable]]:
        """Returns the outputs, and the least nanoseconds that each tunable kernel took.

        A sample that is not valid, or is zero, does not count. A kernel with no other is left out.
        """
        least: dict[Tunable, int] = {}
        for _ in range(_RUNS):
            controls = Controls(timings=[], is_rehearsal=True)
            outputs = await self._engine.run(None, feeds, controls=controls, planner=planner)
            runs = defaultdict(list)
            for x in controls.timings or ():
                if x.dispatch.tunable:
                    runs[x.dispatch.tunable].append(x)
            for tunable, timings in runs.items():
                taken = round(1e9 * sum(x.seconds for x in timings))
                if taken and all(x.is_valid for x in timings):
                    least[tunable] = min(taken, least.get(tunable, taken))
        return outputs, Counter(least)
