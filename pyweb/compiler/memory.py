"""Assigns each storage a slot of the buffer pool. Storages with disjoint lifetimes share one."""

import heapq
from collections.abc import Sequence

from pyweb.ir import dims
from pyweb.kernels.core.expr import Storage
from pyweb.kernels.core.step import Step

_SEARCHED = 128  # slots that are searched for a gap. Searching all would take quadratic time.


def lifetimes(
    given: Sequence[Storage], steps: Sequence[Step], results: Sequence[Storage]
) -> dict[Storage, range]:
    """Returns the steps during which each storage must keep its content. Weights are left out."""
    alive = dict.fromkeys(given, range(-1, 0))
    for time, step in enumerate(steps):
        for storage in (step.output, *step.inputs):
            alive[storage] = range(alive[storage].start if storage in alive else time, time + 1)
    for storage in results:
        alive[storage] = range(alive[storage].start if storage in alive else 0, len(steps) + 1)
    return {storage: times for storage, times in alive.items() if not storage.is_weight}


def assign_slots(alive: dict[Storage, range]) -> list[list[Storage]]:
    """Returns the storages of each slot. The largest goes first, into the first slot that is free.

    Slots thus come in descending size in every plan, which lets all plans share one pool. Beyond
    the first slots, only the one whose last use is earliest is tried.
    """
    slots: list[list[Storage]] = []
    busy = [0] * _SEARCHED  # a bit for each step
    later: list[tuple[int, int]] = []  # a heap of the other slots, by the end of their last use
    for storage in sorted(alive, key=lambda storage: -dims.nominal(storage.nbytes)):
        steps = alive[storage]
        bits = ((1 << len(steps)) - 1) << (steps.start + 1)
        slot = next((slot for slot, taken in enumerate(busy) if not taken & bits), None)
        if slot is None:
            slot = heapq.heappop(later)[1] if later and later[0][0] <= steps.start else len(slots)
            heapq.heappush(later, (steps.stop, slot))
        else:
            busy[slot] |= bits
        if slot == len(slots):
            slots.append([])
        slots[slot].append(storage)
    return slots
