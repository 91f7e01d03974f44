"""onnxruntime's attention over a paged cache, with a table of each sequence's pages."""

import math

from pyweb.frontend.onnx.ops.microsoft.cache_formats import CacheFormat
from pyweb.frontend.onnx.ops.microsoft.decoding import grouped_heads
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.attention import rotary_embedding
from pyweb.frontend.onnx.ops.standard.normalization import rms_normalization
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.attention import attend, merge_heads, relative_positions, split_heads
from pyweb.library.ragged import Ragged
from pyweb.library.scatter import scatter


@microsoft("PagedAttention", outputs=3, gaps=True)
def paged_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    key_cache: Tensor,
    value_cache: Tensor | None,
    offsets: Tensor,
    past_lengths: Tensor,
    pages: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    slots: Tensor | None = None,
    head_sink: Tensor | None = None,
    q_gain: Tensor | None = None,
    k_gain: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    length_hints: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    is_causal: int = 1,
    k_cache_dtype: str = "",
    k_quant_type: str = "NONE",
    kv_cache_layout: str = "SEPARATE",
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    rotary_interleaved: int = 0,
    rotary_offset: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    v_cache_dtype: str = "",
    v_head_size: int = 0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """Writes the new tokens into their pages, and has each sequence attend to its own pages.

    The sequences' tokens lie one after another, from `offsets` on. A cache is [pages, page size,
    heads, width]. `pages` lists each sequence's, with -1 for none. In the layout "LATENT" a value
    is the start of its key, and there is one cache.
    """
    one_of("kv_cache_layout", kv_cache_layout, "SEPARATE", "LATENT")
    for name, given in (("k_cache_dtype", k_cache_dtype), ("v_cache_dtype", v_cache_dtype)):
        one_of(name, given, "", "float16", "bfloat16", "int8", "float8e4m3fn")
    if (kv_cache_layout == "LATENT") != (value_cache is None):
        raise OperandError(f"its caches do not suit the layout {kv_cache_layout!r}")
    if value_cache is None and key is not None:
        q, k = split_heads(query.unsqueeze(0), num_heads), split_heads(key.unsqueeze(0), 1)
        v = k
    else:
        key, value = (None if x is None else x.unsqueeze(0) for x in (key, value))
        q, k, v = grouped_heads(
            query.unsqueeze(0), key, value, heads=num_heads, shared=kv_num_heads
        )
    if q_gain is not None and k_gain is not None:
        q, k = (rms_normalization(*x, epsilon=qk_norm_epsilon) for x in ((q, q_gain), (k, k_gain)))
    ragged, page_size = Ragged.of(offsets, query.shape[0]), key_cache.shape[1]
    positions = f.gather(past_lengths, ragged.owners, clamped=True) + ragged.positions

    def rotate(x: Tensor) -> Tensor:
        if cos is None or sin is None:
            raise OperandError("cos_cache or sin_cache is missing")
        rotated = rotary_embedding(
            x.narrow(3, rotary_offset, x.shape[3] - rotary_offset),
            cos,
            sin,
            positions=positions.unsqueeze(0),
            interleaved=rotary_interleaved,
            rotary_embedding_dim=2 * int(cos.shape[1]),
        )
        return f.concat([x.narrow(3, 0, rotary_offset), rotated], 3)

    q, k = (rotate(q), rotate(k)) if do_rotary else (q, k)
    own_pages = f.gather(pages, ragged.owners, positions / page_size)
    targets = own_pages * page_size + positions % page_size if slots is None else slots

    def cached(
        cache: Tensor, rows: Tensor, *, kind: str, scale: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns each sequence's rows as [B, heads, length, width], and the new cache."""
        form = CacheFormat.of(rows, cache, scale=scale, kind=kind)
        count, _, heads, width = cache.shape
        flat = cache.reshape(count * page_size, heads * width)
        cache = scatter(flat, targets, merge_heads(form.encode(rows)).entry(0, 0)).reshape(
            *cache.shape
        )
        own = f.gather(cache, pages, clamped=True)
        own = own.reshape(pages.shape[0], pages.shape[1] * page_size, heads, width)
        return form.decode(own.move(2, 1)), cache

    k, key_cache = cached(key_cache, k, kind=k_quant_type, scale=k_scale)
    if value_cache is None:
        v, caches = k.narrow(3, 0, v_head_size or k.shape[3]), [key_cache]
    else:
        v, value_cache = cached(value_cache, v, kind=v_quant_type, scale=v_scale)
        caches = [key_cache, value_cache]

    q = ragged.padded(q.entry(0, 0).move(1, 0)).move(2, 1)
    is_held = f.repeated(pages >= 0, 1, page_size)
    is_held &= f.iota(k.shape[2], live=True) < (past_lengths + ragged.lengths).unsqueeze(1)
    seen = is_held.unsqueeze(1).unsqueeze(1)
    ahead = relative_positions(q, k, f.along(past_lengths, 0, 4))
    if is_causal:
        seen &= ahead <= 0
    if local_window_size > 0:
        seen &= ahead > -local_window_size
    # Rows that are not in use may hold anything, even NaN.
    k, v = (f.where(is_held.unsqueeze(1).unsqueeze(3), x, 0) for x in (k, v))
    bias = f.where(seen, f.widened(f.full((), 0, q.dtype)), -math.inf)
    y = attend(q, k, v, bias=bias, scale=scale, cap=softcap, sinks=head_sink)
    return [ragged.packed(merge_heads(y)), *caches]
