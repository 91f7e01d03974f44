"""A decoder's attention writes the new keys and values itself, which saves two dispatches."""

from collections import Counter
from collections.abc import Sequence

from pyweb.kernels.attention import with_cache_write
from pyweb.kernels.core.expr import Storage
from pyweb.kernels.core.step import Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.update import Update


def merge_cache_writes(steps: Sequence[Step], target: Target) -> list[Step]:
    """Returns the steps with each cache update merged into its only reader, where possible."""
    updates = {x.output: x for x in steps if isinstance(x.kernel, Update)}
    if not updates:
        return list(steps)
    readers = Counter(storage for step in steps for storage in step.inputs)
    made: dict[Storage, Step] = {}
    for step in steps:
        for cache in [x for x in step.inputs if x in updates and readers[x] == 1]:
            if merged := with_cache_write(step, updates[cache], target):
                del made[cache]
                step = merged
        made[step.output] = step
    return list(made.values())
