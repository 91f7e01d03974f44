"""Lets an elementwise update of state, such as an optimizer's, write into the state's buffer.

Such a step reads each old element only to compute the new one at the same index. It is deferred
until all other readers of the old content have run. Updates that read the same tensor share one
dispatch: a weight and its moments, for example, all read its gradient.
"""

import dataclasses
from collections.abc import Container, Mapping, Sequence

from pyweb.ir.dims import same
from pyweb.kernels.core.expr import Storage
from pyweb.kernels.core.step import MAX_INPUTS, Step
from pyweb.kernels.pointwise import Pointwise


def updates_among(steps: Sequence[Step], old_of: Mapping[Storage, Storage]) -> set[Storage]:
    """Returns the new states that are computed elementwise from their old contents."""

    def is_update(step: Step) -> bool:
        old = old_of[step.output]
        is_flat = isinstance(step.kernel, Pointwise) and old.bits == 32
        return is_flat and old in step.inputs and _reads_in_place(step, {old})

    return {step.output for step in steps if step.output in old_of and is_update(step)}


def _reads_in_place(step: Step, storages: Container[Storage]) -> bool:
    """Returns whether a step reads these storages only at the element that it writes."""
    reads = (x for x in step.epilogue.parts if x.storage in storages)
    return all(not x.picks and x.layout and x.layout.is_dense for x in reads)


def _can_share_a_dispatch(steps: Sequence[Step], old_of: Mapping[Storage, Storage]) -> bool:
    size = steps[0].output.size
    if not all(x.output in old_of and same(x.output.size, size) for x in steps):
        return False
    olds, read = {old_of[x.output] for x in steps}, [set(x.inputs) for x in steps]
    bound = set[Storage]().union(*read)
    return (
        any(same(x.size, size) for x in set.intersection(*read))
        and len(bound) <= MAX_INPUTS + 1
        and not any(x.output in bound for x in steps)
        and not any(x.epilogue.checks_indices or x.epilogue.has_loop for x in steps)
        and all(_reads_in_place(x, olds) for x in steps)
    )


def overwrite(steps: Sequence[Step], old_of: Mapping[Storage, Storage]) -> list[Step]:
    """Returns the steps with updates moved last, and in place if they are a state's last reader."""
    ordered, groups, put_off = [], list[list[Step]](), set(old_of)
    for step in steps:
        if step.output not in put_off and put_off.isdisjoint(step.inputs):
            ordered.append(step)
            continue
        put_off.add(step.output)
        if groups and _can_share_a_dispatch([*groups[-1], step], old_of):
            groups[-1].append(step)
        else:
            groups.append([step])
    last_reader = {storage: step for group in groups for step in group for storage in step.inputs}
    for group in groups:
        if all(x.output in old_of and last_reader[old_of[x.output]] in group for x in group):
            *others, last = (dataclasses.replace(x, overwrites=old_of[x.output]) for x in group)
            origins = last.origins.union(*(x.origins for x in others))
            ordered.append(dataclasses.replace(last, others=tuple(others), origins=origins))
        else:
            ordered += group
    return ordered
