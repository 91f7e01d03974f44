"""Internal operators that passes substitute for patterns that would read back too often."""

from collections.abc import Sequence

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import known_size, settled
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.ordering import non_zero
from pyweb.ir import dtypes
from pyweb.ir.ops import concat, iota, reduce, take
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.scan import scan
from pyweb.library.sort import count_at_most


@op("NonZeroAgain", domain=INTERNAL)
def non_zero_again(expanded: Tensor, mask: Tensor, indices: Tensor) -> Tensor:
    """Returns the NonZero of an expanded mask, given that of the mask itself."""
    return indices if expanded.shape == mask.shape else non_zero(expanded)


@op("RepeatInterleave", domain=INTERNAL)
def repeat_interleave(
    x: Tensor, counts: Tensor, length: Tensor, *, axis: int, sizes: Sequence[int]
) -> Tensor:
    """Repeats each of the first `length` entries of an axis as often as `counts` says."""
    entries = known_size(length)
    if not 1 <= entries <= x.shape[axis] or counts.rank != 1 or entries > counts.size:
        raise OperandError(f"{entries} entries of {x} cannot be repeated {counts} times")
    x = x.expand(*(max(size, 1) for size in sizes))
    counts = counts.narrow(0, 0, entries).cast(dtypes.INT32)
    ends = scan("add", counts, 0)
    summary, ends = settled(
        concat([ends.narrow(0, entries - 1, 1), reduce("min", counts, [0]).cast(dtypes.INT32)], 0),
        ends,
    )
    total, is_negative = (
        known_size(summary.entry(0, 0)),
        known_size((summary.entry(0, 1) < 0).cast(dtypes.INT32)),
    )
    if is_negative:
        raise OperandError("a count of repeats is negative")
    return take(x, count_at_most(ends, iota(total, live=True)), axis, clamped=True)
