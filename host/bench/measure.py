"""Checks runners against a reference, then times them in turn."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Run = Callable[[], float]  # runs once, and returns the milliseconds


@dataclass(frozen=True)
class Timing:
    """The times of repeated runs, in milliseconds. `spread` is the interquartile range."""

    median: float
    spread: float
    samples: list[float]

    @staticmethod
    def of(samples: list[float]) -> "Timing":
        low, high = np.percentile(samples, [25, 75])
        return Timing(statistics.median(samples), float(high - low), samples)

    def __str__(self) -> str:
        return f"{self.median:.2f} ± {self.spread / 2:.2f}"


def error_of(outputs: Sequence[Any], expected: Sequence[Any]) -> float:
    """Returns the largest difference, relative to the largest finite value of the same output.

    It is infinite if a shape, a type, an integer, an infinity or a NaN differs.
    """
    errors = [0.0]
    for got, want in zip(outputs, expected, strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return np.inf
        exact = ~np.isfinite(want) if want.dtype.kind == "f" else np.ones(want.shape, bool)
        if not np.array_equal(got[exact], want[exact], equal_nan=want.dtype.kind == "f"):
            return np.inf
        if not exact.all():
            got, want = (x[~exact].astype(np.float64) for x in (got, want))
            errors.append(np.abs(got - want).max() / (np.abs(want).max() or 1))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def tolerance_for(expected: Sequence[Any]) -> float:
    return 1e-2 if any(x.dtype == np.float16 for x in expected) else 1e-4


def stopwatch(call: Callable[..., object], *arguments: object) -> Run:
    """Returns a function that calls `call(*arguments)` and returns the milliseconds it took."""

    def run() -> float:
        start = time.perf_counter()
        call(*arguments)
        return 1e3 * (time.perf_counter() - start)

    return run


def time_in_turn(runs: Mapping[str, Run], repeats: int) -> dict[str, Timing]:
    """Times each run `repeats` times, after one round that warms up.

    The runs take turns, so that a change in the machine's load affects all of them alike.
    """
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + repeats):
        for name, run in runs.items():
            samples[name].append(run())
    return {name: Timing.of(times[1:]) for name, times in samples.items()}
