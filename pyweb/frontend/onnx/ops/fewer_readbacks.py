"""Internal operators that passes substitute for patterns that would read back too often."""

import contextlib
from collections.abc import Sequence

from pyweb.errors import Error
from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import Body, known_size, settled, tracer
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.ordering import non_zero, truth_of
from pyweb.frontend.onnx.ops.standard.scatters import scatter_nd
from pyweb.ir import dtypes
from pyweb.ir.dims import same
from pyweb.ir.ops import concat, iota, reduce, take
from pyweb.ir.tensor import OperandError, Tensor, as_tensor
from pyweb.ir.values import Value
from pyweb.library.scan import scan
from pyweb.library.selected_rows import NotRowwise, assigned, selection_of, spread_over_rows
from pyweb.library.sort import count_at_most


@op("NonZeroAgain", domain=INTERNAL)
def non_zero_again(expanded: Tensor, mask: Tensor, indices: Tensor) -> Tensor:
    """Returns the NonZero of an expanded mask, given that of the mask itself."""
    if expanded.shape == mask.shape:
        return indices
    if tracer().any_count is None:
        return non_zero(expanded)
    return spread_over_rows(indices.permute(1, 0), expanded).permute(1, 0)


@op("CountAgain", domain=INTERNAL)
def count_again(total: Tensor, mask: Tensor, indices: Tensor) -> Tensor:
    """Returns a sum of a mask's elements. If it counts them all, the mask's NonZero has told it."""
    if mask.dtype is not dtypes.BOOL or not same(total.size, 1):
        return total
    return as_tensor(indices.shape[1], total.dtype).reshape(*total.shape)


@op("MaskedUpdate", domain=INTERNAL, outputs=None, keeps_types=True)
def masked_update(*, body: Body) -> list[Value]:
    """Runs the nodes from a `Selected` to its `ScatterRows`, if possible without counting rows."""
    # A gradient would multiply the NaNs of a row that is not selected by zero, and keep them.
    if not tracer().is_differentiating:
        with contextlib.suppress(NotRowwise, OperandError, Error), tracer().for_any_count():
            return body()
    return body()


@op("Selected", domain=INTERNAL)
def selected(mask: Tensor) -> Tensor:
    """The NonZero that a `MaskedUpdate` starts with."""
    count = tracer().any_count
    if count is None or mask.is_empty:
        return non_zero(mask)
    return selection_of(truth_of(mask), count).permute(1, 0)


@op("ScatterRows", domain=INTERNAL)
def scatter_rows(data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A ScatterND that a `MaskedUpdate` ends in."""
    if tracer().any_count is None:
        return scatter_nd(data, indices, updates)
    return assigned(data, indices, updates)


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
