"""Turns a device's timestamps into the time of each dispatch."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from pyweb.plan.schema import Dispatch, GpuStage


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The time of one dispatch. It is zero, and not `is_valid`, if the driver gave none."""

    stage: GpuStage
    dispatch: Dispatch
    is_valid: bool
    start: float  # in seconds, on the device's clock
    seconds: float
    operations: int
    bytes: int


def durations(stamps: Sequence[int]) -> list[int | None]:
    """Returns the nanoseconds from each start to its end, or None where a stamp is not valid.

    Drivers mark a missing sample with zero or with all ones, and a counter may be reset meanwhile.
    """
    pairs = zip(stamps[::2], stamps[1::2], strict=True)
    return [end - start if 0 < start <= end else None for start, end in pairs]


def timings_of(
    stage: GpuStage, registers: list[int], stamps: Sequence[int], *, commands: Sequence[int]
) -> list[Timing]:
    """Returns each dispatch's time. `commands` says how many pairs of stamps each of them has."""
    samples, timings = iter(zip(stamps[::2], durations(stamps), strict=True)), []
    for dispatch, count in zip(stage.dispatches, commands, strict=True):
        starts, times = zip(*itertools.islice(samples, count), strict=True)
        is_valid = None not in times
        timing = Timing(
            stage=stage,
            dispatch=dispatch,
            is_valid=is_valid,
            start=starts[0] / 1e9 if is_valid else 0,
            seconds=sum(times) / 1e9 if is_valid else 0,
            operations=registers[dispatch.operations],
            bytes=registers[dispatch.traffic],
        )
        timings.append(timing)
    return timings
