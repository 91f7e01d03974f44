"""Grouped-query attention, its masks, and rotary position embedding."""

import math

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import same
from pyweb.ir.ops import along, concat, full, iota, matmul, softmax, where, widened
from pyweb.ir.tensor import OperandError, Tensor, TensorLike, apply


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Returns [B, S, heads × D] as [B, heads, S, D]."""
    if heads < 1:
        raise OperandError(f"{x} needs a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).permute(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    """Returns [B, heads, S, D] as [B, S, heads × D]."""
    batch, heads, length, width = x.shape
    return x.permute(0, 2, 1, 3).reshape(batch, length, heads * width)


def repeat_kv(x: Tensor, q: Tensor) -> Tensor:
    """Repeats each head of keys or values `x` for the heads of `q` that share it."""
    if q.shape[1] % x.shape[1] != 0:
        raise OperandError(f"the heads of {q} are no multiple of those of {x}")
    return f.repeated(x, 1, q.shape[1] // x.shape[1])


def scaled_scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """Returns the scaled products of queries and keys, in float32 at the least."""
    product = matmul(widened(q), widened(repeat_kv(k, q)).move(-1, -2))
    return product * (scale or 1 / math.sqrt(int(q.shape[-1])))


def capped_scores(q: Tensor, k: Tensor, *, scale: float | None, cap: float = 0.0) -> Tensor:
    """Returns the scaled products of queries and keys. A `cap` bounds them by tanh."""
    scores = scaled_scores(q, k, scale)
    return cap * apply("tanh", scores / cap) if cap else scores


def _with_sinks(scores: Tensor, sinks: Tensor) -> Tensor:
    """Returns scores [..., heads, S, T] with each head's sink as the score of one more key."""
    column = along(sinks.cast(scores.dtype), 1, 4)
    scores = scores.expand(*column.shape)
    return concat([scores, column.expand(*scores.shape[:-1], 1)], -1)


def attention_weights(scores: Tensor, *, sinks: Tensor | None) -> Tensor:
    """Returns the softmax of scores [B, heads, S, T], less the share that the sinks take."""
    if sinks is None:
        return softmax(scores, [3])
    return softmax(_with_sinks(scores, sinks), [3]).narrow(3, 0, scores.shape[3])


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    bias: Tensor,
    scale: float | None,
    cap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor:
    """Returns fused attention over [B, heads, length, width], where keys may have fewer heads.

    A query whose bias is minus infinity for every key yields zeros. Without a `scale`, it is 1 /
    √width. A `cap` bounds the scores by tanh. `sinks` has, for each head, the score of one more key
    whose value is zero.
    """
    if q.is_empty or k.is_empty or v.is_empty:
        return full((*q.shape[:3], v.shape[3]), 0, q.dtype)
    if sinks is not None:
        if same(q.shape[2], 1):  # storing one row of scores costs less than copying the cache
            scores = capped_scores(q, k, scale=scale, cap=cap) + bias
            weights = attention_weights(scores, sinks=sinks).cast(v.dtype)
            return matmul(weights, repeat_kv(v, q))
        bias = _with_sinks(bias.expand(k.shape[2]), sinks)
        k, v = (f.pad(x, 2, before=0, after=1, value=0) for x in (k, v))
    k, v = (repeat_kv(x, q) for x in (k, v))
    kind = p.Attention(scale or 1 / math.sqrt(int(q.shape[-1])), zero_masked=True, cap=cap)
    return f.attention(q, k, v, bias=bias, op=kind)


def relative_positions(q: Tensor, k: Tensor, offset: TensorLike) -> Tensor:
    """Returns each key's position minus each query's, as [S, T]. The first query is at `offset`."""
    return iota(k.shape[2], live=True) - (iota(q.shape[2], live=True).unsqueeze(1) + offset)


def banded(bias: Tensor, ahead: Tensor, *, before: int, after: int) -> Tensor:
    """Returns `bias` with minus infinity for the keys that are too far from their query.

    `ahead` is what `relative_positions` returns. A negative limit is no limit.
    """
    if after >= 0:
        bias = where(ahead <= after, bias, -math.inf)
    if before >= 0:
        bias = where(ahead >= -before, bias, -math.inf)
    return bias


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, width: int, interleaved: bool) -> Tensor:
    """Applies rotary embedding to the first `width` channels of [B, heads, S, D], or to all if 0.

    `cos` and `sin` are [B or 1, 1, S, width / 2]. A pair is two neighbours if `interleaved`, and
    otherwise lies half the width apart.
    """
    *leading, channels = x.shape
    rotary_dim, pair = width or channels, 4 if interleaved else 3
    shape = (rotary_dim // 2, 2) if interleaved else (2, rotary_dim // 2)
    pairs = x.narrow(3, 0, rotary_dim).reshape(*leading, *shape)
    # A pair (a, b) becomes (a cos - b sin, b cos + a sin).
    signs = along((2 * iota(2, live=True) - 1).cast(x.dtype), pair, 5)
    rotated = pairs * cos.unsqueeze(pair) + pairs.flip(pair) * sin.unsqueeze(pair) * signs
    rest = x.narrow(3, rotary_dim, channels - rotary_dim)
    return concat([rotated.reshape(*leading, rotary_dim), rest], 3)
