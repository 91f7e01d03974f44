"""Self-attention whose projection is an 8-bit product. The attention itself is in floats."""

from pyweb.frontend.onnx.ops.microsoft.attention import multi_head_attention
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.microsoft.quantized import matmul_integer_to_float
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.ir.ops import stack
from pyweb.ir.tensor import Tensor


@microsoft("QAttention", outputs=2)
def qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    projected = matmul_integer_to_float(
        x, weights, x_scale, b_scale=weight_scale, a_zero=x_zero, b_zero=weight_zero, bias=bias
    )
    thirds = projected.reshape(*x.shape[:2], 3, weights.shape[1] // 3)
    y, keys, values, *_ = multi_head_attention(
        query=thirds.entry(2, 0),
        key=thirds.entry(2, 1),
        value=thirds.entry(2, 2),
        mask=mask,
        past_key=None if past is None else past.entry(0, 0),
        past_value=None if past is None else past.entry(0, 1),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, stack([keys, values], 0)]
