"""Splits a few long rows among many workgroups. The row kernels would use only one per row."""

from collections.abc import Sequence

from pyweb.compiler.legalize import from_reductions, in_two_stages, row_length
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import at_most_for_speed, prod
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import rewrite
from pyweb.kernels.core.target import FULL, Target

_LONG = 16384
_SHORTEST_CHUNK, _LONGEST_CHUNK = 256, 4096


def share_out_rows(roots: Sequence[Tensor], target: Target) -> Sequence[Tensor]:
    return roots if target.software else rewrite(roots, _replacement)


def _replacement(tensor: Tensor) -> Tensor | None:
    op = tensor.op
    if not isinstance(op, p.Reduce | p.Normalize | p.Softmax):
        return None
    (x,), length = tensor.inputs, row_length(tensor, op.axes)
    rows = prod(size for axis, size in enumerate(x.shape) if axis not in op.axes)
    if at_most_for_speed(length, _LONG) or not at_most_for_speed(rows, FULL - 1):
        return None
    if not isinstance(op, p.Reduce):
        return from_reductions(f.widened(x), op).cast(tensor.dtype)
    return in_two_stages(x, op, chunk=_chunk(length if isinstance(length, int) else _LONG))


def _chunk(length: int) -> int:
    """Returns a power of two that cuts one row into enough pieces to fill a GPU, if it can."""
    return min(max(1 << (length // FULL).bit_length() - 1, _SHORTEST_CHUNK), _LONGEST_CHUNK)
