"""onnxruntime's operators for decoders with a key-value cache."""

import math

from pyweb.errors import InputError
from pyweb.frontend.ops.context import known_size
from pyweb.frontend.ops.microsoft.fused import microsoft
from pyweb.frontend.ops.registry import one_of
from pyweb.frontend.ops.standard import attention
from pyweb.frontend.ops.standard.attention import (
    attend,
    merge_heads,
    relative_positions,
    split_heads,
)
from pyweb.frontend.ops.standard.normalization import rms_normalization
from pyweb.ir import dims, dtypes
from pyweb.ir import functions as f
from pyweb.ir.tensor import OperandError, Tensor


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Rotates as the standard operator does. A single position is that of the first token."""
    one_of("is_packed_batching", is_packed_batching, 0)
    one_of("scale", scale, 1.0)
    if positions.rank < 2:
        steps = f.iota(x.shape[-2], live=True).cast(positions.dtype)
        positions = positions.reshape(1, 1) + steps
    rotary_dim = 2 * int(cos.shape[1])
    return attention.rotary_embedding(
        x,
        cos,
        sin,
        positions=positions,
        interleaved=interleaved,
        num_heads=num_heads or int(x.shape[-1]) // rotary_dim,
        rotary_embedding_dim=rotary_embedding_dim or rotary_dim,
    )


@microsoft("GroupQueryAttention", outputs=3, gaps=True)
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
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Tensor]:
    """Writes the new keys and values into the cache, and attends to it.

    `last_keys` has the position of each sequence's last key. A past that is longer than
    `total_length` has room to spare, and keeps its length.
    """
    unsupported = {"head_sink": head_sink, "k_scale": k_scale, "v_scale": v_scale}
    for name, given in (unsupported | {"query_seqlens": query_seqlens}).items():
        one_of(name, given, None)
    one_of("qk_output", qk_output, 0)
    one_of("smooth_softmax", smooth_softmax, 0, -1)
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        q, k = packed.narrow(1, 0, num_heads), packed.narrow(1, num_heads, kv_num_heads)
        v = packed.narrow(1, num_heads + kv_num_heads, kv_num_heads)
    else:
        q, k, v = map(split_heads, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    if q_gain is not None and k_gain is not None:
        q, k = (rms_normalization(*x, epsilon=qk_norm_epsilon) for x in ((q, q_gain), (k, k_gain)))
    (batch, _, count, _), total = q.shape, known_size(total_length)
    if total < count:
        raise OperandError(f"the total length {total} is less than the {count} new tokens")
    if past_key is not None and past_key.shape[2] + count < total:
        raise OperandError(f"the past {past_key} is too short for a total length of {total}")
    last = last_keys.reshape(batch).cast(dtypes.INT32)

    def starts() -> Tensor:
        """Returns where the new tokens start. Each reader builds its own, to have it fused."""
        return f.clip(last + 1 - count, 0, total - count)

    def rotate(x: Tensor) -> Tensor:
        if cos is None or sin is None:
            raise OperandError("cos_cache or sin_cache is missing")
        if positions is None and total > cos.shape[0]:
            raise InputError(f"{total} tokens are more than the model's {cos.shape[0]} positions")
        places = positions
        if places is None:
            places = starts().unsqueeze(1) + f.iota(count, live=True)
        angles = (f.gather(table, places, clamped=positions is None) for table in (cos, sin))
        return attention.rotary_embedding(
            x, *angles, interleaved=rotary_interleaved, rotary_embedding_dim=2 * int(cos.shape[1])
        )

    def present(past: Tensor | None, rows: Tensor) -> Tensor:
        past = rows.narrow(2, 0, 0) if past is None else past
        return f.updated(past, rows, starts(), length=dims.maximum(past.shape[2], total))

    q, k = (rotate(q), rotate(k)) if do_rotary else (q, k)
    presents = [present(past_key, k), present(past_value, v)]
    k, v = (x.narrow(2, 0, total) for x in presents)
    bias = f.full((), 0, q.dtype) if attention_bias is None else attention_bias.narrow(3, 0, total)
    ahead = relative_positions(q, k, f.along(starts(), 0, 4))
    seen = f.iota(total, live=True) <= f.along(last, 0, 4)
    if causal:
        seen &= ahead <= 0
    if local_window_size > 0:
        seen &= ahead > -local_window_size
    y = attend(q, k, v, bias=f.where(seen, f.widened(bias), -math.inf), scale=scale, cap=softcap)
    return [merge_heads(y), *presents]
