"""The gradient of a matrix product."""

from collections.abc import Sequence

from pyweb.autodiff.reverse import rule, summed_to
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import prod, same
from pyweb.ir.tensor import Tensor


def _transposed(matrix: Tensor) -> Tensor:
    """Returns a transpose. Quantized weights are dequantized in each run, and never kept so."""
    flipped = matrix.move(-1, -2)
    if isinstance(matrix.op, p.Dequantize):
        return f.gather(flipped, f.iota(flipped.shape[0], live=True), clamped=True)
    return flipped


@rule(p.ExpertMatMul)
def expert_matmul(y: Tensor, op: p.ExpertMatMul, gradient: Tensor) -> Sequence[Tensor | None]:
    """Multiplies by all experts at once, with zeros for those that a row has not chosen."""
    (_, matrices, chosen), (rows, width) = y.inputs, y.shape
    experts = matrices.shape[1] // width
    is_chosen = f.eq(f.clip(chosen, 0, experts - 1).unsqueeze(1), f.iota(experts, live=True))
    spread = f.where(is_chosen.unsqueeze(2), gradient.unsqueeze(1), 0)
    return [f.matmul(spread.reshape(rows, experts * width), _transposed(matrices))]


@rule(p.MatMul)
def matmul(y: Tensor, op: p.MatMul, gradient: Tensor) -> Sequence[Tensor | None]:
    a, b = y.inputs
    by_a = None if a.is_constant else summed_to(f.matmul(gradient, _transposed(b)), a.shape)
    if b.is_constant:
        return [by_a]
    if all(same(size, 1) for size in b.shape[:-2]):  # one product then sums over the batch too
        rows = prod(y.shape[:-1])
        a, gradient = a.reshape(rows, a.shape[-1]), gradient.reshape(rows, y.shape[-1])
        if isinstance(b.op, p.Permute):  # its gradient is then computed in the layout that it has
            return [by_a, f.matmul(gradient.move(0, 1), a).move(0, 1).reshape(*b.shape)]
        return [by_a, f.matmul(a.move(0, 1), gradient).reshape(*b.shape)]
    return [by_a, summed_to(f.matmul(a.move(-1, -2), gradient), b.shape)]
