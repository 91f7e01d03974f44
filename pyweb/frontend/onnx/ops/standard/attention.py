"""The standard attention operators."""

import math

from pyweb.frontend.onnx.ops.context import Body
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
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


def _repeat_kv(x: Tensor, q: Tensor) -> Tensor:
    """Repeats each head of keys or values `x` for the heads of `q` that share it."""
    if q.shape[1] % x.shape[1] != 0:
        raise OperandError(f"the heads of {q} are no multiple of those of {x}")
    return f.repeated(x, 1, q.shape[1] // x.shape[1])


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """Returns the scaled products of queries and keys, in float32 at the least."""
    product = matmul(widened(q), widened(_repeat_kv(k, q)).move(-1, -2))
    return product * (scale or 1 / math.sqrt(int(q.shape[-1])))


def capped_scores(q: Tensor, k: Tensor, *, scale: float | None, cap: float = 0.0) -> Tensor:
    """Returns the scaled products of queries and keys. A `cap` bounds them by tanh."""
    scores = _scores(q, k, scale)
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
            return matmul(weights, _repeat_kv(v, q))
        bias = _with_sinks(bias.expand(k.shape[2]), sinks)
        k, v = (f.pad(x, 2, before=0, after=1, value=0) for x in (k, v))
    k, v = (_repeat_kv(x, q) for x in (k, v))
    kind = p.Attention(scale or 1 / math.sqrt(int(q.shape[-1])), zero_masked=True, cap=cap)
    return f.attention(q, k, v, bias=bias, op=kind)


def relative_positions(q: Tensor, k: Tensor, offset: TensorLike) -> Tensor:
    """Returns each key's position less each query's, as [S, T]. The first query is at `offset`."""
    return iota(k.shape[2], live=True) - (iota(q.shape[2], live=True).unsqueeze(1) + offset)


@op("Attention", since=23, outputs=4)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    """Computes the softmax in float32 at the least, whatever `softmax_precision` allows."""
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    packed = q.rank == 3
    if packed:
        q, k, v = map(split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    offset: TensorLike = 0
    if past_key is not None and past_value is not None:
        offset, k, v = past_key.shape[2], concat([past_key, k], 2), concat([past_value, v], 2)
    bias = widened(full((), 0, q.dtype))
    if mask is not None:
        bias = where(mask, bias, -math.inf) if mask.dtype is dtypes.BOOL else mask.cast(bias.dtype)
        bias = f.pad(
            bias, bias.rank - 1, before=0, after=k.shape[2] - bias.shape[-1], value=-math.inf
        )
    if lengths is not None:
        ends = along(lengths.cast(dtypes.INT32), 0, 4)
        bias, offset = where(iota(k.shape[2], live=True) < ends, bias, -math.inf), ends - q.shape[2]
    ahead = relative_positions(q, k, offset)
    if is_causal or right_window_size >= 0:
        bias = where(ahead <= (0 if is_causal else right_window_size), bias, -math.inf)
    if left_window_size >= 0:
        bias = where(ahead >= -left_window_size, bias, -math.inf)

    # Tensors are lazy: these stages cost nothing unless one is an output.
    raw, capped = _scores(q, k, scale), capped_scores(q, k, scale=scale, cap=softcap)
    masked = f.eq(f.reduce("max", bias.expand(*raw.shape), [3]), -math.inf)
    weights = where(masked, 0, softmax(capped + bias, [3]))
    y = attend(q, k, v, bias=bias, scale=scale, cap=softcap)
    stage = (raw, capped, capped + bias, weights)[qk_matmul_output_mode]
    return [(merge_heads(y) if packed else y).cast(q.dtype), k, v, stage.cast(q.dtype)]


@op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prob_mod: Body | None = None,
    scale: float | None = None,
    score_mod: Body | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    def apply_mod(x: Tensor, body: Body | None) -> Tensor:
        (result,) = [x] if body is None else body(x)
        assert isinstance(result, Tensor)
        return result

    scores = _scores(q, k, scale)
    precise = scores.cast(dtypes.from_code(softmax_precision)) if softmax_precision else scores
    weights = apply_mod(softmax(apply_mod(precise, score_mod), [3]), prob_mod).cast(scores.dtype)
    return matmul(weights, _repeat_kv(v, q).cast(scores.dtype)).cast(q.dtype)


@op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    *leading, width = heads.shape
    rotary_dim = rotary_embedding_dim or width
    cos, sin = (
        (y if positions is None else f.gather(y, positions)).unsqueeze(1) for y in (cos, sin)
    )
    pair = 4 if interleaved else 3
    shape = (rotary_dim // 2, 2) if interleaved else (2, rotary_dim // 2)
    pairs = heads.narrow(3, 0, rotary_dim).reshape(*leading, *shape)
    # A pair (a, b) becomes (a cos - b sin, b cos + a sin).
    signs = along((2 * iota(2, live=True) - 1).cast(x.dtype), pair, 5)
    rotated = pairs * cos.unsqueeze(pair) + pairs.flip(pair) * sin.unsqueeze(pair) * signs
    y = concat(
        [rotated.reshape(*leading, rotary_dim), heads.narrow(3, rotary_dim, width - rotary_dim)], 3
    )
    return merge_heads(y) if x.rank == 3 else y
