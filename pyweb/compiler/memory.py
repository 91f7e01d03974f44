"""Gives each storage a slot of the buffer pool. Those never alive together share one."""

from collections.abc import Sequence

from pyweb.ir import dims
from pyweb.kernels.core.expr import Storage
from pyweb.kernels.core.step import Step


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

    Slots thus come in descending size in every plan, which lets all plans share one pool.
    """
    slots: list[list[Storage]] = []
    busy: list[int] = []  # a bit for each step
    for storage in sorted(alive, key=lambda storage: -dims.nominal(storage.nbytes)):
        times = (2 ** len(alive[storage]) - 1) << (alive[storage].start + 1)
        slot = next((slot for slot, taken in enumerate(busy) if not taken & times), len(slots))
        if slot == len(slots):
            slots.append([])
            busy.append(0)
        slots[slot].append(storage)
        busy[slot] |= times
    return slots
