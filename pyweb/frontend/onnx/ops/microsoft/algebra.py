"""Distances between rows, and the inverse of a matrix."""

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import recur
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.frontend.onnx.ops.standard.reductions import arg_extreme
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import concat, eq, gather, iota, reduce, take, where
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.norms import length_from


@microsoft("CDist")
@wide
def cdist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    """Sums the squared differences directly. A matrix product would cancel for nearby rows."""
    one_of("metric", metric, "sqeuclidean", "euclidean")
    if a.rank != 2 or b.rank != 2 or a.shape[1] != b.shape[1]:
        raise OperandError(f"{a} and {b} are not matrices of one width")
    differences = a.unsqueeze(1) - b
    squares = reduce("add", differences * differences, [2]).entry(2, 0)
    return length_from(squares) if metric == "euclidean" else squares


@op("Eliminate", domain=INTERNAL)
def eliminate(iteration: Tensor, rows: Tensor) -> Tensor:
    """Makes column `iteration` of the matrices [B, n, 2n] a unit vector, by row operations.

    Of the rows that have not yet been a pivot, the one of the largest magnitude is swapped in.
    """
    column, indices = iteration.cast(dtypes.INT32).reshape(), iota(rows.shape[1], live=True)
    matrices = iota(rows.shape[0], live=True).unsqueeze(1)
    candidates = where(indices >= column, abs(take(rows, column, 2, clamped=True)), -1)
    best = arg_extreme("max", candidates, axis=1).cast(dtypes.INT32)
    pivot = gather(rows, matrices, best, clamped=True)
    pivot = pivot / take(pivot, column, 2, clamped=True).unsqueeze(2)
    swapped = gather(rows, matrices, where(eq(indices, best), column, indices), clamped=True)
    cleared = swapped - take(swapped, column, 2, clamped=True).unsqueeze(2) * pivot
    return where(eq(indices, column).unsqueeze(1), pivot, cleared)


@microsoft("Inverse")
@wide
def inverse(x: Tensor) -> Tensor:
    """Inverts matrices by Gauss-Jordan elimination. A singular one yields infinities or NaNs."""
    *batch, size, width = x.shape
    if size != width:
        raise OperandError(f"{x} is not square")
    if x.is_empty:
        return x
    matrices, indices = x.reshape(prod(batch), size, size), iota(size, live=True)
    identity = eq(indices, indices.unsqueeze(1)).cast(x.dtype).expand(*matrices.shape)
    augmented = concat([matrices, identity], 2)
    rows: Tensor = recur("Eliminate", size, states=[augmented], captured=[], entries=0)[0]
    return rows.reshape(*augmented.shape).narrow(2, size, size).reshape(*x.shape)
