"""onnxruntime's attention operators, in the domain com.microsoft."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.ops.context import known_size
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.standard.attention import rotary_embedding
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.ops import (
    along,
    concat,
    full,
    gather,
    iota,
    matmul,
    stack,
    updated,
    where,
    widened,
)
from pyweb.ir.tensor import OperandError, Tensor, apply, constant
from pyweb.library.attention import (
    attend,
    capped_scores,
    merge_heads,
    relative_positions,
    split_heads,
)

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


def _total_bias(
    q: Tensor, k: Tensor, *, mask: Tensor | None, bias: Tensor | None, filler: float
) -> Tensor:
    """Returns what is added to the scores: the bias, and `filler` for a masked key."""
    total = widened(full((), 0, q.dtype) if bias is None else bias)
    return total if mask is None else where(_allowed_keys(mask, q, k), total, total + filler)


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
    total = _total_bias(q, k, mask=mask, bias=bias, filler=filler)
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
        # Keys and values that are already split come from a cache, and include their bias.
        is_cached = key is not None and key.rank == 4
        start: Size = 0
        for index, x in enumerate(parts[:1] if is_cached else parts):
            width = x.shape[3]
            parts[index] = x + bias.narrow(0, start, count * width).reshape(count, 1, width)
            start += count * width
    return parts[0], parts[1], parts[2]


def _appended(past: Tensor, rows: Tensor, *, used: Size | None) -> tuple[Tensor, Tensor]:
    """Returns all rows so far, and the present. A past with `used` rows in use keeps its length."""
    if used is None:
        present = concat([past, rows], 2)
        return present, present
    total = used + rows.shape[2]
    if used < 0 or total > past.shape[2]:
        raise OperandError(f"the past {past} has no room for {rows.shape[2]} rows after {used}")
    present = updated(past, rows, full((), used, dtypes.INT32), length=past.shape[2])
    return present.narrow(2, 0, total), present


def _from_beams(x: Tensor, indirection: Tensor, *, used: Size) -> Tensor:
    """Returns a cache with each of its first `used` rows taken from the beam that wrote it.

    `indirection` [batch, beams, capacity] names that beam. The cache has batch × beams entries.
    """
    entries, _, length, _ = x.shape
    own, steps = iota(entries, live=True).unsqueeze(1), iota(length, live=True)
    beams = indirection.reshape(entries, indirection.shape[2]).narrow(1, 0, length)
    sources = where(steps < used, own - own % indirection.shape[1] + beams, own)
    return gather(x.move(2, 1), sources, steps).move(1, 2)


def _rotated(x: Tensor, *, first: Size, width: int) -> Tensor:
    """Rotates `width` channels of [B, heads, S, D] as GPT-NeoX does, from the position `first`."""
    frequencies = constant((10000.0 ** -(np.arange(0, width, 2) / width)).astype(np.float32))
    positions = (iota(x.shape[2], live=True) + first).cast(dtypes.FLOAT32)
    angles = along(positions, 1, 3).unsqueeze(0) * frequencies
    cos, sin = (apply(name, angles).cast(x.dtype) for name in ("cos", "sin"))
    return rotary_embedding(x, cos, sin, rotary_embedding_dim=width)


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
    used = None
    if past_present_share_buffer and past is not None:
        if past_length is None:
            raise OperandError("past_present_share_buffer needs past_sequence_length")
        used = known_size(past_length)
    projected = _project_qkv(x, weights, bias, widths=qkv_hidden_sizes)
    q, k, v = (split_heads(y, num_heads) for y in projected)
    if do_rotary:
        held = 0 if past is None else past.shape[3]
        first, width = held if used is None else used, rotary_embedding_dim or int(q.shape[3])
        q, k = (_rotated(x, first=first, width=width) for x in (q, k))
    present_key, present_value = k, v
    if past is not None:
        k, present_key = _appended(past.entry(0, 0), k, used=used)
        v, present_value = _appended(past.entry(0, 1), v, used=used)
    y = _masked_attention(
        (q, k, v),
        mask=mask,
        bias=attention_bias,
        causal=bool(unidirectional),
        filler=mask_filter_value,
        scale=scale,
    )
    return [y, stack([present_key, present_value], 0)] if outputs > 1 else [y]


@microsoft("MultiHeadAttention", outputs=4)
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
    outputs: int = 3,
) -> list[Tensor]:
    """Attends, and yields the presents and the scores before their softmax.

    With `past_length`, the pasts have room to spare, and keep their length.
    """
    q, k, v = _split_qkv(query, key, value, bias=bias, count=num_heads)
    present_key, present_value = k, v
    if past_key is not None and past_value is not None:
        used = None if past_length is None else known_size(past_length)
        k, present_key = _appended(past_key, k, used=used)
        v, present_value = _appended(past_value, v, used=used)
        if indirection is not None and used is not None:
            k, v = (_from_beams(x, indirection, used=used) for x in (k, v))
    y = _masked_attention(
        (q, k, v),
        mask=mask,
        bias=attention_bias,
        causal=bool(unidirectional),
        filler=mask_filter_value,
        scale=scale,
    )
    if outputs < 4:
        return [y, present_key, present_value]
    added = _total_bias(q, k, mask=mask, bias=attention_bias, filler=mask_filter_value)
    scores = capped_scores(q, k, scale=scale) + added
    if unidirectional:
        ahead = relative_positions(q, k, k.shape[2] - q.shape[2])
        scores = where(ahead <= 0, scores, float(np.finfo(np.float32).min))
    return [y, present_key, present_value, scores.cast(q.dtype)]


@microsoft("DecoderMaskedMultiHeadAttention", outputs=4)
def decoder_masked_multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    indirection: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    outputs: int,
) -> list[Tensor]:
    """Runs MultiHeadAttention for one token.

    Without keys, `query` packs q, k and v side by side.
    """
    if key is None:
        width = query.shape[2] // 3
        query, key, value = (query.narrow(2, i * width, width) for i in range(3))
    return multi_head_attention(
        query,
        key,
        value,
        bias=bias,
        mask=mask,
        attention_bias=attention_bias,
        past_key=past_key,
        past_value=past_value,
        past_length=past_length if past_present_share_buffer else None,
        indirection=indirection,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        outputs=outputs,
    )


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
    `offsets` has each token's index in the padded batch.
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
