"""Operators that make or add the biases of attention scores."""

import numpy as np

from pyweb.frontend.onnx.ops.context import known_size
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.microsoft.padding import restore_padding
from pyweb.frontend.onnx.ops.registry import wide
from pyweb.ir.dims import prod
from pyweb.ir.ops import gather, iota, matmul, reduce, softmax, take, where
from pyweb.ir.tensor import OperandError, Tensor, apply, constant


def _buckets_by_distance(count: int, max_distance: int) -> Tensor:
    """Returns T5's bucket for each distance up to `max_distance`.

    Half of the buckets hold one distance each, and the others widen geometrically. They are
    computed in float32, as PyTorch does, since a power of two can fall exactly on an edge.
    """
    exact = count // 2
    if not 0 < exact < max_distance:
        raise OperandError(f"{count} buckets do not suit max_distance={max_distance}")
    far = np.arange(exact, max_distance + 1, dtype=np.float32)
    logarithms = np.log(far.astype(np.float64) / exact).astype(np.float32)
    steps = logarithms / np.float32(np.log(max_distance / exact)) * np.float32(count - exact)
    buckets = np.minimum(exact + steps.astype(np.int32), count - 1)
    return constant(np.concatenate([np.arange(exact, dtype=np.int32), buckets]))


@microsoft("RelativePositionBias")
def relative_position_bias(
    table: Tensor, queries: Tensor, keys: Tensor, *, max_distance: int, is_bidirectional: int = 0
) -> Tensor:
    """Returns T5's biases [1, heads, queries, keys], from [buckets, heads] stored by columns."""
    buckets, heads = map(int, table.shape)
    each_way = buckets // 2 if is_bidirectional else buckets
    ahead = iota(known_size(keys), live=True) - iota(known_size(queries), live=True).unsqueeze(1)
    distances = abs(ahead) if is_bidirectional else apply("max", -ahead, 0)
    chosen = gather(_buckets_by_distance(each_way, max_distance), distances, clamped=True)
    if is_bidirectional:
        chosen = where(ahead > 0, chosen + each_way, chosen)
    return take(table.reshape(heads, buckets), chosen, 1, clamped=True).unsqueeze(0)


@microsoft("GatedRelativePositionBias")
@wide
def gated_relative_position_bias(
    query: Tensor,
    query_bias: Tensor,
    position_bias: Tensor,
    weights: Tensor,
    bias: Tensor,
    factor: Tensor,
    offsets: Tensor | None = None,
    *,
    num_heads: int,
) -> Tensor:
    """Scales each query's position biases by two gates, as WavLM does.

    With `offsets`, the queries come without their padding.
    """
    query = query + query_bias
    query = query if offsets is None else restore_padding(query, offsets)
    batch, length, width = query.shape
    heads = query.reshape(batch, length, num_heads, width // num_heads).move(2, 1)
    halves = (matmul(heads, weights) + bias).reshape(batch, num_heads, length, 2, bias.size // 2)
    gates = apply("sigmoid", reduce("add", halves, [4]))
    return (gates.entry(3, 0) * (gates.entry(3, 1) * factor - 1) + 2) * position_bias


@microsoft("BiasSoftmax")
@wide
def bias_softmax(x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    """Takes the softmax of all axes from `axis` on, after adding a bias that may have fewer rows.

    With `is_inner_broadcast` a row of the bias serves neighbouring rows. Otherwise the bias's rows
    repeat in a cycle.
    """
    if x.is_empty:
        return x
    width = prod(x.shape[x.axis(axis) :])
    rows, copies = bias.size // width, x.size // bias.size
    if is_inner_broadcast:
        total = x.reshape(rows, copies, width) + bias.reshape(rows, 1, width)
    else:
        total = x.reshape(copies, rows, width) + bias.reshape(rows, width)
    return softmax(total, [2]).reshape(*x.shape)
