"""The gradient of attention.

The forward kernel keeps no scores. They are computed again here, for a block of queries at a time,
so that no more than a fixed number of them ever exists.
"""

from collections.abc import Sequence

from pyweb.autodiff.reverse import rule, summed_to
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, prod, same
from pyweb.ir.tensor import Tensor, apply

_MOST_SCORES = 2**22  # of one block
_MOST_BLOCKS = 64


def _of_block(op: p.Attention, *operands: Tensor) -> list[Tensor]:
    """Returns the gradients of q, k, v and the bias, before they are summed to their shapes."""
    q, k, v, bias, y, gradient = operands
    scores = f.matmul(q, k.move(-1, -2)) * op.scale
    capped = op.cap * apply("tanh", scores / op.cap) if op.cap else scores
    weights = f.softmax(capped + bias, [-1])
    if op.zero_masked or op.zero_nan:
        weights = f.where(apply("isnan", weights), 0, weights)
    by_bias = weights * (f.matmul(gradient, v.move(-1, -2)) - f.reduce("add", gradient * y, [-1]))
    by_scores = by_bias * (1 - capped * capped / op.cap**2) if op.cap else by_bias
    return [
        f.matmul(by_scores, k) * op.scale,
        f.matmul(by_scores.move(-1, -2), q) * op.scale,
        f.matmul(weights.move(-1, -2), gradient),
        by_bias,
    ]


@rule(p.Attention)
def attention(y: Tensor, op: p.Attention, gradient: Tensor) -> Sequence[Tensor | None]:
    q, k, v, bias, result, gradient = map(f.widened, (*y.inputs, y, gradient))
    bias = bias.reshape(*(1,) * (y.rank - bias.rank), *bias.shape)
    queries, blocks = q.shape[-2], 1
    while blocks < _MOST_BLOCKS and not at_most_for_speed(
        prod(y.shape[:-1]) * k.shape[-2], blocks * _MOST_SCORES
    ):
        blocks *= 4
    is_bias_shared = same(bias.shape[-2], 1) or bias.shape[-2] != queries

    def rows(x: Tensor, start: Size, end: Size) -> Tensor:
        return x.narrow(x.rank - 2, start, end - start)

    by_queries, by_biases, sums = [], [], list[Tensor]()
    for block in range(blocks):
        ends = queries * block // blocks, queries * (block + 1) // blocks
        own_bias = bias if is_bias_shared else rows(bias, *ends)
        by_q, *shared, by_bias = _of_block(
            op, rows(q, *ends), k, v, own_bias, rows(result, *ends), rows(gradient, *ends)
        )
        by_biases.append(summed_to(by_bias, own_bias.shape))
        sums = [a + b for a, b in zip(sums, shared, strict=True)] if sums else shared
        # All that reads this block's scores is computed together, so that they are then freed.
        by_q, *sums = f.together(by_q, *sums)
        by_queries.append(by_q)
    by_bias = sum(by_biases[1:], by_biases[0]) if is_bias_shared else f.concat(by_biases, -2)
    found = [f.concat(by_queries, -2), *sums, by_bias]
    return [summed_to(g, x.shape).cast(x.dtype) for g, x in zip(found, y.inputs, strict=True)]
