"""Cuts commands into submissions, and a dispatch into slices, by an estimate of their work.

A system resets a GPU that takes too long over one submission: Windows after 2 s. Work is counted in
operations, of which the slowest GPUs do about 10¹¹ a second.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from pyweb.devices.protocol import Command, Copy
from pyweb.plan.schema import BLOCK, GRID_WIDTH

MOST_WORK = 2**35  # of a submission
_FIRST_WORK = 2**31  # the first one is shorter, so that the GPU starts while the host encodes
_WORK_A_BYTE = 8
_LEAST_WORK = 2**24  # the cost of launching a dispatch


class Launch(NamedTuple):
    """How a dispatch is run: `passes` times over, each in slices of `at_once` workgroups."""

    workgroups: int
    passes: int
    at_once: int
    work: int  # of a slice

    @property
    def firsts(self) -> range:
        """The first workgroup of each slice."""
        return range(0, max(self.workgroups, 1), max(self.at_once, 1))


@functools.lru_cache(1024)  # from one token to the next, most dispatches keep their sizes
def launch_of(workgroups: int, passes: int, operations: int, traffic: int) -> Launch:
    """Returns a dispatch's launch. Its work is rounded up, so that similar sizes share one."""
    exact = (operations + _WORK_A_BYTE * traffic) // (passes or 1)
    work = max(1 << exact.bit_length(), _LEAST_WORK)
    if work <= MOST_WORK or workgroups <= BLOCK:
        return Launch(workgroups, passes, workgroups, work)
    at_once = min(max(workgroups * MOST_WORK // work // BLOCK, 1) * BLOCK, GRID_WIDTH)
    return Launch(workgroups, passes, at_once, work * at_once // workgroups)


def cut(commands: Iterable[Command | Copy]) -> list[list[Command | Copy]]:
    """Returns the commands as submissions, each within its budget unless it has one dispatch."""
    submissions: list[list[Command | Copy]] = [[]]
    work, budget = 0, min(_FIRST_WORK, MOST_WORK)
    for command in commands:
        if isinstance(command, Command):
            if work and work + command.work > budget:
                submissions.append([])
                work, budget = 0, MOST_WORK
            work += command.work
        submissions[-1].append(command)
    return submissions
