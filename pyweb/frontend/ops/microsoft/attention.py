"""onnxruntime's attention operators, in the domain com.microsoft."""

import math
from collections.abc import Sequence

from pyweb.frontend.ops.microsoft.fused import microsoft
from pyweb.frontend.ops.registry import one_of
from pyweb.frontend.ops.standard.attention import (
    attend,
    merge_heads,
    relative_positions,
    split_heads,
)
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.functions import along, concat, full, gather, iota, matmul, stack, where, widened
from pyweb.ir.tensor import OperandError, Tensor

Triple = tuple[Tensor, Tensor, Tensor]


def _allowed_keys(mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
    """Returns which keys each query may see, as bools that broadcast to [B, heads, S, T].

    The mask holds lengths [B], ends and then starts [2B], lengths followed by offsets that are not
    needed [3B + 2], or flags [B, T] or [B, S, T].
    """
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


def _masked_attention(
    heads: Triple,
    *,
    mask: Tensor | None,
    bias: Tensor | None,
    causal: bool,
    filler: float,
    scale: float,
) -> Tensor:
    """Returns attention with its heads merged. A masked key has `filler` added to its score."""
    q, k, v = heads
    total = widened(full((), 0, q.dtype) if bias is None else bias)
    if mask is not None:
        total = where(_allowed_keys(mask, q, k), total, total + filler)
    if causal:
        total = where(relative_positions(q, k, k.shape[2] - q.shape[2]) <= 0, total, -math.inf)
    return merge_heads(attend(q, k, v, bias=total, scale=scale))


def _project_qkv(
    x: Tensor, weights: Tensor, bias: Tensor | None, *, widths: Sequence[int]
) -> list[Tensor]:
    """Returns queries, keys and values, cut from one product. Without `widths` they are thirds."""
    y = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    sizes = widths or [int(weights.shape[1]) // 3] * 3
    return [y.narrow(y.rank - 1, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _split_qkv(
    query: Tensor, key: Tensor | None, value: Tensor | None, *, bias: Tensor | None, count: int
) -> Triple:
    """Returns queries, keys and values as [B, count, S, D], with their bias added.

    Without `key`, all three are packed in `query` as [B, S, count, 3, D]. Without `value`, `key`
    packs two in that way. Otherwise each is [B, S, count × D], or is split already.
    """
    if key is None:
        parts = [query.entry(3, i).permute(0, 2, 1, 3) for i in range(3)]
    elif value is None:
        parts = [
            split_heads(query, count),
            *(key.entry(3, i).permute(0, 2, 1, 3) for i in range(2)),
        ]
    else:
        parts = [x if x.rank == 4 else split_heads(x, count) for x in (query, key, value)]
    if bias is not None:
        # Keys and values that come split are a cache, and have their bias in them.
        is_cached = key is not None and key.rank == 4
        start: Size = 0
        for place, x in enumerate(parts[:1] if is_cached else parts):
            width = x.shape[3]
            parts[place] = x + bias.narrow(0, start, count * width).reshape(count, 1, width)
            start += count * width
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
    projected = _project_qkv(x, weights, bias, widths=qkv_hidden_sizes)
    q, k, v = (split_heads(y, num_heads) for y in projected)
    if past is not None:
        k, v = concat([past.entry(0, 0), k], 2), concat([past.entry(0, 1), v], 2)
    y = _masked_attention(
        (q, k, v),
        mask=mask,
        bias=attention_bias,
        causal=bool(unidirectional),
        filler=mask_filter_value,
        scale=scale,
    )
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
    q, k, v = _split_qkv(query, key, value, bias=bias, count=num_heads)
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    y = _masked_attention(
        (q, k, v),
        mask=mask,
        bias=attention_bias,
        causal=bool(unidirectional),
        filler=mask_filter_value,
        scale=scale,
    )
    return [y, k, v]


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
    """Pads the sequences to a batch, attends, and packs the result again.

    The tokens of all sequences lie one after another. `starts` has where each sequence begins, and
    `offsets` has each token's place in the padded batch.
    """
    if offsets is None or starts is None:
        raise OperandError("token_offset or cumulative_sequence_length is missing")
    (batch, length), tokens = offsets.shape, query.shape[0]
    first = starts.narrow(0, 0, batch)
    rows = first.unsqueeze(1) + iota(length, live=True).cast(starts.dtype)
    k, v = (None if x is None else gather(x, rows, clamped=True) for x in (key, value))
    heads = _split_qkv(gather(query, rows, clamped=True), k, v, bias=bias, count=num_heads)
    lengths = starts.narrow(0, 1, batch) - first
    y = _masked_attention(
        heads, mask=lengths, bias=attention_bias, causal=False, filler=-math.inf, scale=scale
    )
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
    q, k, v = _project_qkv(x, weights, bias, widths=qkv_hidden_sizes)
    return packed_multi_head_attention(
        q,
        k,
        v,
        offsets=offsets,
        starts=starts,
        attention_bias=attention_bias,
        num_heads=num_heads,
        scale=scale,
    )
