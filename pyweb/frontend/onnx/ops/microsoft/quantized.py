"""The operators that onnxruntime's quantizers emit. Most dequantize, compute and quantize."""

import functools
from collections.abc import Sequence
from typing import Any

from pyweb.frontend.onnx.ops.microsoft.channels_last import in_layout
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft, unmasked_counts
from pyweb.frontend.onnx.ops.registry import like
from pyweb.frontend.onnx.ops.standard import activations, windows
from pyweb.frontend.onnx.ops.standard.normalization import layer_normalization, softmax_axes
from pyweb.frontend.onnx.ops.standard.quantization import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    requantize,
    resident,
)
from pyweb.ir import dtypes
from pyweb.ir.ops import concat, gather, iota, mean, softmax, where
from pyweb.ir.tensor import OperandError, Tensor, apply


def _quantize_like(x: Tensor, y: Tensor, *, scale: Tensor, zero: Tensor | None) -> Tensor:
    """Quantizes the result `y` to the type of the input `x`."""
    return quantize(y, scale, zero, output_dtype=x.dtype.code)


def _binary(
    function: str,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    y = apply(function, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _quantize_like(a, y, scale=scale, zero=zero)


microsoft("QLinearAdd", gaps=True)(functools.partial(_binary, "add"))
microsoft("QLinearMul", gaps=True)(functools.partial(_binary, "mul"))


@microsoft("QLinearSigmoid", gaps=True)
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    y = apply("sigmoid", dequantize(x, x_scale, x_zero))
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearLeakyRelu", gaps=True)
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = activations.prelu(dequantize(x, x_scale, x_zero), alpha)
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearSoftmax", gaps=True)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    y = softmax(dequantize(x, x_scale, x_zero), softmax_axes(x, axis, flatten=opset < 13))
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    real = dequantize(x, x_scale, x_zero)
    y = in_layout(windows.global_average_pool, real, channels_last=channels_last)
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearAveragePool", gaps=True)
@like(windows.average_pool)
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Tensor:
    pool = functools.partial(windows.average_pool, **window)
    y = in_layout(pool, dequantize(x, x_scale, x_zero), channels_last=channels_last)
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearReduceMean", gaps=True)
def qlinear_reduce_mean(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    reduced = {x.axis(axis) for axis in axes or range(x.rank)}
    y = mean(dequantize(x, x_scale, x_zero), reduced)
    if not keepdims:
        y = y.reshape(*(size for axis, size in enumerate(x.shape) if axis not in reduced))
    return _quantize_like(x, y, scale=scale, zero=zero)


@microsoft("QLinearConcat")
def qlinear_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    """Joins `parts`, which are triples of a tensor, its scale and its zero point."""
    tensors = [dequantize(*parts[i : i + 3]) for i in range(0, len(parts), 3)]
    return quantize(concat(tensors, axis), scale, zero)


@microsoft("QLinearWhere")
def qlinear_where(condition: Tensor, *parts: Tensor) -> Tensor:
    """Selects from `parts`: two (tensor, scale, zero) triples, then the output's scale and zero."""
    return quantize(where(condition, dequantize(*parts[:3]), dequantize(*parts[3:6])), *parts[6:])


@microsoft("QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    total = matmul_integer(a.move(0, transA), b.move(0, transB), a_zero=a_zero, b_zero=b_zero)
    total = total if c is None else total + c
    factor = a_scale * b_scale * alpha
    if scale is None or zero is None:
        return total.cast(dtypes.FLOAT32) * factor
    return requantize(total, factor, y_scale=scale, y_zero=zero)


microsoft("MatMulInteger16")(matmul_integer)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    factor = a_scale.cast(dtypes.FLOAT32) * b_scale.cast(dtypes.FLOAT32)
    total = matmul_integer(a, b, a_zero=a_zero, b_zero=b_zero)
    y = (total.cast(dtypes.FLOAT32) * factor).cast(a_scale.dtype)
    return y if bias is None else y + bias


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(
        codes, b, a_scale=scale, b_scale=b_scale, a_zero=zero, b_zero=b_zero, bias=bias
    )


@microsoft("QEmbedLayerNormalization", outputs=2, gaps=True)
def qembed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """Embeds tokens, and dequantizes only the rows that it has gathered.

    `parameters` has the scales of the five quantized inputs in order, and then their zero points.
    """

    def real(codes: Tensor, index: int) -> Tensor:
        if (scale := parameters[index]) is None:
            raise OperandError("a scale is missing")
        return dequantize(codes, scale, parameters[5 + index])

    total = real(gather(resident(words), ids), 0)
    total += real(gather(resident(positions), iota(ids.shape[1], live=True)), 1)
    if segments is not None and segment_ids is not None:
        total += real(gather(resident(segments), segment_ids), 2)
    (y,) = layer_normalization(total, real(gamma, 3), real(beta, 4), epsilon=epsilon, outputs=1)
    return [y, unmasked_counts(ids, mask)]
