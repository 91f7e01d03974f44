"""The standard attention operators."""

import math

from pyweb.frontend.onnx.ops.context import Body
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.ops import along, concat, full, iota, matmul, softmax, where, widened
from pyweb.ir.tensor import Tensor, TensorLike
from pyweb.library.attention import (
    attend,
    banded,
    capped_scores,
    merge_heads,
    relative_positions,
    repeat_kv,
    rotate,
    scaled_scores,
    split_heads,
)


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
    bias = banded(
        bias,
        relative_positions(q, k, offset),
        before=left_window_size,
        after=0 if is_causal else right_window_size,
    )

    # Tensors are lazy: these stages cost nothing unless one is an output.
    raw, capped = scaled_scores(q, k, scale), capped_scores(q, k, scale=scale, cap=softcap)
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

    scores = scaled_scores(q, k, scale)
    precise = scores.cast(dtypes.from_code(softmax_precision)) if softmax_precision else scores
    weights = apply_mod(softmax(apply_mod(precise, score_mod), [3]), prob_mod).cast(scores.dtype)
    return matmul(weights, repeat_kv(v, q).cast(scores.dtype)).cast(q.dtype)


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
    cos, sin = (
        (y if positions is None else f.gather(y, positions)).unsqueeze(1) for y in (cos, sin)
    )
    y = rotate(heads, cos, sin, width=rotary_embedding_dim, interleaved=bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y
