"""Checks a step's indices on the GPU, so that the host need not wait to hear of a bad one."""

from collections.abc import Sequence

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, same
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import rewrite


def _counts_up_to(index: Tensor, size: Size) -> bool:
    while isinstance(index.op, p.View):
        (index,) = index.inputs
    return isinstance(index.op, p.Iota) and same(index.size, size)


def with_indices_checked(roots: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Returns the roots with gathers that cannot fail, and whether one of them would have."""
    faults = [f.full((), False, dtypes.BOOL)]

    def clamped(x: Tensor) -> Tensor | None:
        if not isinstance(x.op, p.Gather) or x.op.clamped:
            return None
        data, *indices = x.inputs
        for axis, (index, size) in enumerate(zip(indices, data.shape, strict=False)):
            if not _counts_up_to(index, size):
                is_outside = ((index + size < 0) | (index >= size)).cast(dtypes.INT32)
                faults.append(
                    faults[-1] | (f.reduce("max", is_outside, range(index.rank)).reshape() > 0)
                )
                indices[axis] = f.where(index < 0, index + size, index)
        return f.gather(data, *indices, clamped=True)

    return rewrite(roots, clamped), faults[-1]
