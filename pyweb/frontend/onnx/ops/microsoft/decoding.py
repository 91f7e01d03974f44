"""onnxruntime's attention for decoders whose key-value cache has a row for each position."""

import math

from pyweb.errors import InputError
from pyweb.frontend.onnx.ops.context import known_size
from pyweb.frontend.onnx.ops.microsoft.cache_formats import CacheFormat
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.attention import rotary_embedding
from pyweb.frontend.onnx.ops.standard.normalization import rms_normalization
from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, apply, replaced
from pyweb.library.attention import (
    attend,
    attention_weights,
    capped_scores,
    merge_heads,
    relative_positions,
    split_heads,
)
from pyweb.library.scatter import scatter
from pyweb.library.sort import count_at_most


def grouped_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, *, heads: int, shared: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns queries, keys and values as [B, heads, S, D]. Without keys, `query` has all three."""
    if key is not None and value is not None:
        return split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)
    packed = split_heads(query, heads + 2 * shared)
    k, v = packed.narrow(1, heads, shared), packed.narrow(1, heads + shared, shared)
    return packed.narrow(1, 0, heads), k, v


def _evicted(tokens: Tensor, *, capacity: dims.Size, window: int) -> Tensor:
    """Returns how many leading tokens a sliding-window cache has evicted. It evicts in batches."""
    run = capacity - window + 1
    return (apply("max", tokens - capacity, 0) + (run - 1)) / run * run


@microsoft("GroupQueryAttention", outputs=4, gaps=True)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_keys: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_gain: Tensor | None = None,
    k_gain: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """Writes the new keys and values into the cache, and attends to it.

    `last_keys` has the position of each sequence's last key, and `query_lengths` how many of the
    new tokens are not padding. A past that is longer than `total_length` has room to spare, and
    keeps its length. With `sliding_window_cache` it always does, by dropping its oldest rows.
    """
    one_of("qk_output", qk_output, 0, 1, 2)
    q, k, v = grouped_heads(query, key, value, heads=num_heads, shared=kv_num_heads)
    if q_gain is not None and k_gain is not None:
        q = rms_normalization(q, q_gain, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_normalization(k, k_gain, epsilon=k_norm_epsilon or qk_norm_epsilon)
    (batch, _, count, _), total = q.shape, known_size(total_length)
    held = 0 if past_key is None else past_key.shape[2]
    if sliding_window_cache:
        one_of("qk_output with sliding_window_cache", qk_output, 0)
        if not 0 < local_window_size <= held:
            raise OperandError(f"the past {past_key} cannot hold a window of {local_window_size}")
    elif total < count:
        raise OperandError(f"the total length {total} is less than the {count} new tokens")
    elif past_key is not None and query_lengths is None and held + count < total:
        raise OperandError(f"the past {past_key} is too short for a total length of {total}")
    last = last_keys.reshape(batch).cast(dtypes.INT32)

    def starts() -> Tensor:
        """Returns where the new tokens start. Each reader builds its own copy, so that it fuses."""
        new = count if query_lengths is None else query_lengths.reshape(batch)
        if sliding_window_cache:
            return apply("max", last + 1 - new, 0)
        room = total if query_lengths is None else dims.maximum(held, total)
        return f.clip(last + 1 - new, 0, room - count)

    def rotate(x: Tensor) -> Tensor:
        if cos is None or sin is None:
            raise OperandError("cos_cache or sin_cache is missing")
        if positions is None and total > cos.shape[0]:
            raise InputError(f"{total} tokens are more than the model's {cos.shape[0]} positions")
        indices = positions
        if indices is None:
            indices = starts().unsqueeze(1) + f.iota(count, live=True)
        angles = (f.gather(table, indices, clamped=positions is None) for table in (cos, sin))
        return rotary_embedding(
            x, *angles, interleaved=rotary_interleaved, rotary_embedding_dim=2 * int(cos.shape[1])
        )

    def evicted(tokens: Tensor) -> Tensor:
        return _evicted(tokens, capacity=held, window=local_window_size)

    def cached(
        past: Tensor | None, rows: Tensor, *, kind: str, scale: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the rows to attend to, and the present."""
        form = CacheFormat.of(rows, past, scale=scale, kind=kind, bits=kv_cache_bit_width)
        rows = form.encode(rows)
        past = rows.narrow(2, 0, 0) if past is None else past
        if not sliding_window_cache:
            present = f.updated(past, rows, starts(), length=dims.maximum(past.shape[2], total))
            return form.decode(present.narrow(2, 0, total)), present
        # The first new token may still see rows that the last one evicts.
        staged = f.updated(past, rows, starts() - evicted(starts()), length=held + count)
        shift = f.along(evicted(last + 1) - evicted(starts()), 0, 4)
        kept = (shift + f.along(f.iota(held, live=True), 2, 4)).expand(*past.shape)
        return form.decode(staged), f.take_along(staged, kept, 2, clamped=True)

    q, k = (rotate(q), rotate(k)) if do_rotary else (q, k)
    k, present_key = cached(past_key, k, kind=k_quant_type, scale=k_scale)
    v, present_value = cached(past_value, v, kind=v_quant_type, scale=v_scale)

    keys, ahead = f.iota(k.shape[2], live=True), relative_positions(q, k, f.along(starts(), 0, 4))
    bias = f.full((), 0, q.dtype) if attention_bias is None else attention_bias.narrow(3, 0, total)
    if sliding_window_cache:
        first = f.along(evicted(starts()), 0, 4)
        keys, ahead = keys + first, ahead + first
        if attention_bias is not None:
            bias = bias.expand(batch, 1, 1, 1)
            columns = keys.expand(*replaced(bias.shape, 3, k.shape[2]))
            bias = f.take_along(bias, columns, 3, clamped=True)
    seen = keys <= f.along(last, 0, 4)
    if causal:
        seen &= ahead <= 0
    if local_window_size > 0:
        seen &= ahead > -local_window_size
    bias = f.where(seen, f.widened(bias), -math.inf)

    sinks = f.full((num_heads,), 0, q.dtype) if smooth_softmax == 1 else None
    sinks = sinks if head_sink is None else head_sink
    y = attend(q, k, v, bias=bias, scale=scale, cap=softcap, sinks=sinks)
    results = [merge_heads(y), present_key, present_value]
    if qk_output:
        scores = capped_scores(q, k, scale=scale, cap=softcap) + bias
        stage = scores if qk_output == 1 else attention_weights(scores, sinks=sinks)
        results.append(f.where(seen, stage, 0).cast(q.dtype))
    return results


@microsoft("SparseAttention", outputs=3, gaps=True)
def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_length: Tensor,
    lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
) -> list[Tensor]:
    """Attends as GroupQueryAttention does, to the blocks of keys that each head's layout lists."""
    count, total = query.shape[1], known_size(total_length)
    layouts = _block_masks(row_starts, columns)
    starts = f.clip(lengths - count, 0, total - count)
    is_listed = f.gather(
        layouts,
        f.along(f.iota(num_heads, live=True) % layouts.shape[0], 1, 4),
        (f.along(starts, 0, 4) + f.along(f.iota(count, live=True), 2, 4)) / sparse_block_size,
        f.iota(total, live=True) / sparse_block_size,
        clamped=True,
    )
    return group_query_attention(
        query,
        key,
        value,
        past_key=past_key,
        past_value=past_value,
        last_keys=lengths - 1,
        total_length=total_length,
        cos=cos,
        sin=sin,
        attention_bias=f.where(is_listed, f.full((), 0, dtypes.FLOAT32), -math.inf),
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
        scale=scale,
    )


def _block_masks(row_starts: Tensor, columns: Tensor) -> Tensor:
    """Returns bools [layouts, blocks, blocks] from compressed sparse rows, which may be padded."""
    (layouts, entries), blocks = columns.shape, row_starts.shape[1] - 1
    rows = count_at_most(row_starts, f.iota(entries).expand(layouts, entries)) - 1
    indices = (f.iota(layouts).unsqueeze(1) * blocks + rows) * blocks + columns
    targets = f.where(rows < blocks, indices, -1).reshape(columns.size)
    empty = f.full((layouts * blocks * blocks, 1), False, dtypes.BOOL)
    masks = scatter(empty, targets, f.full((columns.size, 1), True, dtypes.BOOL))
    return masks.reshape(layouts, blocks, blocks)
