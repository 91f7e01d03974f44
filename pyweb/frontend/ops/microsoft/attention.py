"""onnxruntime's attention operators, in the domain com.microsoft."""

import math
from collections.abc import Sequence

from pyweb.frontend.ops.microsoft.fused import microsoft
from pyweb.frontend.ops.registry import one_of
from pyweb.frontend.ops.standard.attention import attend, distances, joined_heads, split_heads
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.functions import along, concat, full, gather, iota, matmul, stack, where, widened
from pyweb.ir.tensor import OperandError, Tensor

Triple = tuple[Tensor, Tensor, Tensor]


def _allowed(mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
    """A mask is lengths [B], ends and then starts [2B], or flags [B, T] or [B, S, T]."""
    batch, keys = q.shape[0], iota(k.shape[2], live=True)
    if mask.rank in (2, 3):
        return (mask > 0).unsqueeze(1) if mask.rank == 3 else (mask > 0).unsqueeze(1).unsqueeze(1)
    if mask.rank != 1 or mask.size not in (batch, 2 * batch, 3 * batch + 2):
        raise OperandError(f"the mask {mask} does not suit the queries {q}")
    mask = mask.cast(dtypes.INT32)
    before_end = keys < along(mask.narrow(0, 0, batch), 0, 4)
    if mask.size != 2 * batch:
        return before_end
    return before_end & (keys >= along(mask.narrow(0, batch, batch), 0, 4))


def _attended(
    heads: Triple,
    mask: Tensor | None,
    bias: Tensor | None,
    causal: int,
    filler: float,
    scale: float,
) -> Tensor:
    q, k, v = heads
    total = widened(full((), 0, q.dtype) if bias is None else bias)
    if mask is not None:
        total = where(_allowed(mask, q, k), total, total + filler)
    if causal:
        total = where(distances(q, k, k.shape[2] - q.shape[2]) <= 0, total, -math.inf)
    return joined_heads(attend(q, k, v, total, scale))


def _projected(
    x: Tensor, weights: Tensor, bias: Tensor | None, widths: Sequence[int]
) -> list[Tensor]:
    y = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    sizes = widths or [int(weights.shape[1]) // 3] * 3
    return [y.narrow(y.rank - 1, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, count: int
) -> Triple:
    """Queries, keys and values may be packed as [B, S, heads, 2 or 3, D], or be split already."""
    if key is None:
        parts = [query.entry(3, i).permute(0, 2, 1, 3) for i in range(3)]
    elif value is None:
        parts = [
            split_heads(query, count),
            *(key.entry(3, i).permute(0, 2, 1, 3) for i in range(2)),
        ]
    else:
        parts = [x if x.rank == 4 else split_heads(x, count) for x in (query, key, value)]
    start: Size = 0
    # Keys and values that come split are a cache, and have their bias in them.
    for place, x in enumerate(
        parts[: 1 if key is not None and key.rank == 4 else 3] if bias else ()
    ):
        assert bias
        parts[place] = x + bias.narrow(0, start, count * x.shape[3]).reshape(count, 1, x.shape[3])
        start += count * x.shape[3]
    return parts[0], parts[1], parts[2]


@microsoft("Attention", outputs=2)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Tensor]:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    q, k, v = (split_heads(y, num_heads) for y in _projected(x, weights, bias, qkv_hidden_sizes))
    if past is not None:
        k, v = concat([past.entry(0, 0), k], 2), concat([past.entry(0, 1), v], 2)
    y = _attended((q, k, v), mask, attention_bias, unidirectional, mask_filter_value, scale)
    return [y, stack([k, v], 0)] if outputs > 1 else [y]


@microsoft("MultiHeadAttention", outputs=3)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    one_of("past_sequence_length", past_length, None)
    one_of("cache_indirection", indirection, None)
    q, k, v = _heads(query, key, value, bias, num_heads)
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    return [
        _attended((q, k, v), mask, attention_bias, unidirectional, mask_filter_value, scale),
        k,
        v,
    ]


@microsoft("PackedMultiHeadAttention")
def packed_multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    offsets: Tensor | None = None,
    starts: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> Tensor:
    """The tokens of all sequences lie one after another. `offsets` has their padded places."""
    if offsets is None or starts is None:
        raise OperandError("token_offset or cumulative_sequence_length is missing")
    (batch, length), tokens = offsets.shape, query.shape[0]
    first = starts.narrow(0, 0, batch)
    rows = first.unsqueeze(1) + iota(length, live=True).cast(starts.dtype)
    k, v = (None if x is None else gather(x, rows, clamped=True) for x in (key, value))
    heads = _heads(gather(query, rows, clamped=True), k, v, bias, num_heads)
    y = _attended(heads, starts.narrow(0, 1, batch) - first, attention_bias, 0, -math.inf, scale)
    return gather(
        y.reshape(batch * length, y.shape[2]), offsets.reshape(offsets.size).narrow(0, 0, tokens)
    )


@microsoft("PackedAttention")
def packed_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    offsets: Tensor,
    starts: Tensor,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
) -> Tensor:
    q, k, v = _projected(x, weights, bias, qkv_hidden_sizes)
    return packed_multi_head_attention(
        q, k, v, None, offsets, starts, attention_bias, num_heads=num_heads, scale=scale
    )
