"""Lets an elementwise update of state, as an optimizer makes, write into the state's own buffer.

Such a step reads each old element only to compute the new one in its place. It is put off until
everything else has read the old content.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from pyweb.kernels.core.expr import Storage
from pyweb.kernels.core.step import Step
from pyweb.kernels.pointwise import Pointwise


def updates_among(steps: Sequence[Step], old_of: Mapping[Storage, Storage]) -> set[Storage]:
    """Returns the new contents of state that are computed, place by place, from the old."""

    def is_update(step: Step) -> bool:
        old = old_of[step.output]
        reads = [x for x in step.epilogue.parts if x.storage is old]
        is_aligned = all(not x.picks and x.layout and x.layout.is_dense for x in reads)
        return isinstance(step.kernel, Pointwise) and old.bits == 32 and bool(reads) and is_aligned

    return {step.output for step in steps if step.output in old_of and is_update(step)}


def overwrite(steps: Sequence[Step], old_of: Mapping[Storage, Storage]) -> list[Step]:
    """Returns the steps in a new order, with those updates in place that nothing is later than."""
    early, late, put_off = [], [], set(old_of)
    for step in steps:
        if step.output in put_off or not put_off.isdisjoint(step.inputs):
            put_off.add(step.output)
            late.append(step)
        else:
            early.append(step)
    last_reader = {storage: step for step in late for storage in step.inputs}
    return early + [
        dataclasses.replace(step, overwrites=old)
        if (old := old_of.get(step.output)) and last_reader[old] is step
        else step
        for step in late
    ]
