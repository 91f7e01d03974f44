"""Quantized tensors. Weights stay quantized in GPU memory, and are widened as they are used."""

from typing import Any

from pyweb.frontend.onnx.ops.registry import like, op
from pyweb.frontend.onnx.ops.standard.casts import convert
from pyweb.frontend.onnx.ops.standard.windows import conv
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import DType
from pyweb.ir.ops import along, clip, eq, matmul, reduce, repeated, stored, where
from pyweb.ir.tensor import SMALL, OperandError, Tensor, apply

MICROSOFT = "com.microsoft"


def resident(x: Tensor) -> Tensor:
    """Keeps a large constant in its own type on the GPU, so that nothing is folded into it."""
    return stored(x, resident=True) if x.is_constant and dims.value(x.size) > SMALL else x


def _broadcast_parameter(
    parameter: Tensor, dtype: DType, x: Tensor, *, axis: int, block: int = 0
) -> Tensor:
    """Shapes a scale or zero point, given per tensor, axis or block, to broadcast to `x`."""
    parameter = resident(parameter).cast(dtype)
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(axis)
    if not block:
        return along(parameter.reshape(x.shape[axis]), axis, x.rank)
    if parameter.shape[axis] != dims.ceil_div(x.shape[axis], block):
        raise OperandError(f"{parameter} does not suit {x} in blocks of {block}")
    return repeated(parameter, axis, block).narrow(axis, 0, x.shape[axis])


def subtract_zero_point(x: Tensor, zero: Tensor | None, *, axis: int, block: int = 0) -> Tensor:
    """Returns `x` less its zero point, in int32, or in float32 if `x` is a float type."""
    dtype = dtypes.FLOAT32 if x.dtype.is_float else dtypes.INT32
    wide = resident(x).cast(dtype)
    if zero is None:
        return wide
    if zero.rank > 1 and not block:  # a batched product's zero points broadcast as they are
        return wide - zero.cast(dtype)
    return wide - _broadcast_parameter(zero, dtype, x, axis=axis, block=block)


def _round_and_saturate(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    whole = apply("round", x)
    return clip(whole if zero is None else whole + zero, *dtype.extremes).cast(dtype)


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero is not None else dtypes.from_code(output_dtype or dtypes.UINT8.code)
    exact = dtypes.from_code(precision) if precision else scale.dtype
    exact = exact if exact.is_float and exact.bits >= 16 else dtypes.FLOAT32
    divisor = _broadcast_parameter(scale, dtypes.FLOAT32, x, axis=axis, block=block_size)
    ratio = (x.cast(dtypes.FLOAT32) / divisor).cast(exact).cast(dtypes.FLOAT32)
    shift = None
    if zero is not None:
        shift = _broadcast_parameter(zero, dtypes.FLOAT32, x, axis=axis, block=block_size)
    if dtype.is_integer:
        return _round_and_saturate(ratio, shift, dtype)
    return convert(ratio if shift is None else ratio + shift, dtype, saturate=bool(saturate))


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = subtract_zero_point(x, zero, axis=axis, block=block_size).cast(dtypes.FLOAT32)
    y = steps * _broadcast_parameter(scale, dtypes.FLOAT32, x, axis=axis, block=block_size)
    return y.cast(dtypes.from_code(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(x: Tensor) -> list[Tensor]:
    low, high = (apply(f, reduce(f, x, range(x.rank)), 0).reshape() for f in ("min", "max"))
    scale = where(eq(low, high), 1, (high - low) / 255)
    zero = _round_and_saturate(-low / scale, None, dtypes.UINT8)
    return [quantize(x, scale, zero), scale, zero]


@op("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(subtract_zero_point(a, a_zero, axis=-2), subtract_zero_point(b, b_zero, axis=-1))


@op("ConvInteger")
@like(conv)
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    return conv(
        subtract_zero_point(x, x_zero, axis=1), subtract_zero_point(w, w_zero, axis=0), **window
    )


def requantize(total: Tensor, factor: Tensor, *, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """Quantizes an accumulator, whose scale is `factor`, to the output's scale and zero point."""
    ratio = total.cast(dtypes.FLOAT32) * (factor / y_scale.cast(dtypes.FLOAT32))
    if y_zero.dtype.is_float:
        return convert(ratio + y_zero.cast(dtypes.FLOAT32), y_zero.dtype)
    return _round_and_saturate(ratio, y_zero.cast(dtypes.FLOAT32), y_zero.dtype)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    rows = a_scale.unsqueeze(1) if a_scale.rank == 1 and a.rank > 1 else a_scale
    factor = rows.cast(dtypes.FLOAT32) * b_scale.cast(dtypes.FLOAT32)
    return requantize(
        matmul_integer(a, b, a_zero=a_zero, b_zero=b_zero), factor, y_scale=y_scale, y_zero=y_zero
    )


@op("QLinearConv")
@like(conv)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    total = conv(
        subtract_zero_point(x, x_zero, axis=1),
        subtract_zero_point(w, w_zero, axis=0),
        bias,
        **window,
    )
    return requantize(total, along(x_scale * w_scale, 1, x.rank), y_scale=y_scale, y_zero=y_zero)
