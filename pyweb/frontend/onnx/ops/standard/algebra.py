"""Einsum and the determinant."""

from pyweb.frontend.onnx.ops.registry import op, wide
from pyweb.frontend.onnx.ops.standard.reductions import arg_extreme
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import eq, full, iota, take_along, where
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.einsum import einsum


@op("Einsum")
@wide
def einsum_(*inputs: Tensor, equation: str) -> Tensor:
    return einsum(equation, inputs)


@op("Det")
@wide
def det(x: Tensor) -> Tensor:
    """Multiplies the pivots of Gaussian elimination, a column at a time for all matrices."""
    *batch, size, width = x.shape
    if size != width:
        raise OperandError(f"{x} is not square")
    rest, result = x.reshape(prod(batch), size, size), full((prod(batch), 1, 1), 1, x.dtype)
    for n in range(int(size), 0, -1):
        # Partial pivoting: the row that leads with the largest magnitude goes to the top.
        best = arg_extreme("max", abs(rest.narrow(2, 0, 1)), axis=1).cast(dtypes.INT32)
        rows = iota(n).unsqueeze(1)
        swapped = where(eq(rows, 0), best, where(eq(rows, best), 0, rows))
        rest = take_along(rest, swapped.expand(*rest.shape), axis=1, clamped=True)
        top, below = rest.narrow(1, 0, 1), rest.narrow(1, 1, n - 1)
        pivot = top.narrow(2, 0, 1)
        result = result * where(eq(best, 0), pivot, -pivot)
        factors = below.narrow(2, 0, 1) / where(eq(pivot, 0), 1, pivot)
        rest = below.narrow(2, 1, n - 1) - factors * top.narrow(2, 1, n - 1)
    return result.reshape(*batch)
