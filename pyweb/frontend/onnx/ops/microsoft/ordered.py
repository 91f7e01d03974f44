"""The int8 operators into which onnxruntime.transformers fuses a quantized BERT.

Their zero points are zero. An `order` attribute names a layout of cuBLASLt: the optimizer writes
activations by rows, and weights by columns under their usual shape.
"""

import math
from collections.abc import Sequence

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.microsoft.quantized import matmul_integer_to_float
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.activations import gelu
from pyweb.frontend.onnx.ops.standard.normalization import layer_normalization
from pyweb.frontend.onnx.ops.standard.quantization import dequantize, quantize, resident
from pyweb.ir import dtypes
from pyweb.ir.ops import along, iota, softmax, where
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.attention import merge_heads, split_heads

_BY_COLUMNS, _BY_ROWS = 0, 1
_MASKED_SCORE = -10000.0


def _require_rows(**orders: int) -> None:
    for name, order in orders.items():
        one_of(name, order, _BY_ROWS)


def _to_int8(x: Tensor, scale: Tensor) -> Tensor:
    return quantize(x, scale, output_dtype=dtypes.INT8.code)


def _by_rows(weights: Tensor) -> Tensor:
    """Converts matrices that are stored in column-major order to row-major order."""
    *batch, rows, columns = weights.shape
    return resident(weights).reshape(*batch, columns, rows).move(-1, -2)


@microsoft("QOrderedGelu")
def qordered_gelu(
    x: Tensor, x_scale: Tensor, scale: Tensor, *, order_X: int = _BY_ROWS, order_Y: int = _BY_ROWS
) -> Tensor:
    _require_rows(order_X=order_X, order_Y=order_Y)
    return _to_int8(gelu(dequantize(x, x_scale)), scale)


@microsoft("QOrderedLayerNormalization", gaps=True)
def qordered_layer_normalization(
    x: Tensor,
    x_scale: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    order_X: int = _BY_ROWS,
    order_Y: int = _BY_ROWS,
) -> Tensor:
    _require_rows(order_X=order_X, order_Y=order_Y)
    real = dequantize(x, x_scale)
    gamma, beta = gamma.cast(real.dtype), None if beta is None else beta.cast(real.dtype)
    (y,) = layer_normalization(real, gamma, beta, axis=axis, epsilon=epsilon, outputs=1)
    return _to_int8(y, scale)


@microsoft("QOrderedMatMul")
def qordered_matmul(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    skip_scale: Tensor | None = None,
    *,
    order_A: int,
    order_B: int,
    order_Y: int,
) -> Tensor:
    _require_rows(order_A=order_A, order_Y=order_Y)
    one_of("order_B", order_B, _BY_COLUMNS)
    y = matmul_integer_to_float(a, _by_rows(b), a_scale, b_scale=b_scale, bias=bias)
    if skip is not None:
        if skip_scale is None:
            raise OperandError("its input C has no scale")
        y += dequantize(skip, skip_scale)
    return _to_int8(y, scale)


@microsoft("QOrderedAttention")
def qordered_attention(
    x: Tensor,
    x_scale: Tensor,
    q_scale: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
    q_weights: Tensor,
    k_weights: Tensor,
    v_weights: Tensor,
    q_weight_scale: Tensor,
    k_weight_scale: Tensor,
    v_weight_scale: Tensor,
    q_bias: Tensor,
    k_bias: Tensor,
    v_bias: Tensor,
    score_scale: Tensor,
    share_scale: Tensor,
    scale: Tensor,
    mask: Tensor | None = None,
    *,
    num_heads: int,
    order_input: int,
    order_output: int,
    order_weight: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
) -> Tensor:
    """Attends with the projections, the scores and their softmax each rounded to int8.

    The mask holds lengths [B] or flags [B, S].
    """
    _require_rows(order_input=order_input, order_output=order_output)
    one_of("order_weight", order_weight, _BY_COLUMNS)
    one_of("unidirectional", unidirectional, 0)

    def project(weights: Tensor, weight_scale: Tensor, bias: Tensor, own_scale: Tensor) -> Tensor:
        y = matmul_integer_to_float(x, _by_rows(weights), x_scale, b_scale=weight_scale, bias=bias)
        return split_heads(_to_int8(y, own_scale), num_heads)

    q = project(q_weights, q_weight_scale, q_bias, q_scale)
    k = project(k_weights, k_weight_scale, k_bias, k_scale)
    v = project(v_weights, v_weight_scale, v_bias, v_scale)
    products = matmul_integer_to_float(q, k.move(2, 3), q_scale, b_scale=k_scale)
    scores = dequantize(_to_int8(products, score_scale), score_scale) / math.sqrt(int(q.shape[3]))
    if mask is not None:
        scores = where(_kept_keys(mask, x), scores, scores + _MASKED_SCORE)
    shares = _to_int8(softmax(scores, [3]), share_scale)
    y = matmul_integer_to_float(shares, v, share_scale, b_scale=v_scale)
    return merge_heads(_to_int8(y, scale))


def _kept_keys(mask: Tensor, x: Tensor) -> Tensor:
    if mask.shape == x.shape[:1]:
        return iota(x.shape[1], live=True) < along(mask.cast(dtypes.INT32), 0, 4)
    if mask.shape != x.shape[:2]:
        raise OperandError(f"the mask {mask} does not suit the input {x}")
    return (mask > 0).unsqueeze(1).unsqueeze(1)
