"""Fuses a pointwise step into the kernel before it, if it alone reads that result, in order."""

import dataclasses
from collections import Counter
from collections.abc import Container, Sequence

from pyweb.ir.dims import same
from pyweb.kernels.core.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.core.step import MAX_INPUTS, Step
from pyweb.kernels.pointwise import Pointwise


def merge_epilogues(
    steps: Sequence[Step], outputs: Sequence[Storage], *, apart: Container[Storage]
) -> list[Step]:
    """Returns the steps with epilogues fused.

    Steps whose outputs are in `apart` stay as they are.
    """
    readers = Counter([*outputs, *(storage for step in steps for storage in step.inputs)])
    times = {step.output: time for time, step in enumerate(steps)}
    made: dict[Storage, Step] = {}
    for step in steps:
        if (
            isinstance(step.kernel, Pointwise)
            and not step.epilogue.has_loop
            and step.output not in apart
        ):
            own = {x for x in step.inputs if x.is_result and readers[x] == 1}
            # The latest kernel is tried first, because the others' results exist by then anyway.
            for storage in sorted(own, key=times.__getitem__, reverse=True):
                if merged := _merged(made[storage], step):
                    del made[storage]
                    step = merged
                    break
        made[step.output] = step
    return list(made.values())


def _merged(kernel: Step, pointwise: Step) -> Step | None:
    """Returns the kernel's step with the pointwise one as its epilogue, or None if it cannot be."""
    result = kernel.output
    reads = [x for x in pointwise.epilogue.parts if x.storage is result]
    if not same(result.size, pointwise.output.size):
        return None
    if any(x.picks or not (x.layout and x.layout.is_dense) for x in reads):
        return None
    if pointwise.output.dtype.bits < 32 and not kernel.stores_quads:
        return None
    expr = pointwise.epilogue.rebuilt(
        lambda x: Expr("result", x.dtype) if x.storage is result else x
    )
    nested_shape = tuple(kernel.shape[axis] for axis in kernel.order)
    try:
        stored = Operand(expr, pointwise.shape).reshape(nested_shape)
    except Declined:
        return None
    epilogue = stored.permute([kernel.order.index(axis) for axis in range(len(kernel.shape))]).expr
    origins = kernel.origins | pointwise.origins
    merged = dataclasses.replace(
        kernel, epilogue=epilogue, output=pointwise.output, origins=origins
    )
    return merged if len(merged.inputs) <= MAX_INPUTS else None
