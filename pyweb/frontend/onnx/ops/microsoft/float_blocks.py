"""onnxruntime's products with weights [N, K] of 4- or 8-bit floats, scaled in blocks along K."""

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.standard.casts import convert
from pyweb.frontend.onnx.ops.standard.packing import bit_fields
from pyweb.frontend.onnx.ops.standard.quantization import resident
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import ceil_div
from pyweb.ir.tensor import OperandError, Tensor

_FLOAT8 = dtypes.BY_NAME["float8_e4m3fn"]


def float4_values(data: Tensor) -> Tensor:
    """Returns the two E2M1 numbers in each byte of the last axis, as float32."""
    codes = bit_fields(data, bits=4, count=2).cast(dtypes.BY_NAME["uint4"])
    return codes.bitcast(dtypes.BY_NAME["float4_e2m1fn"]).cast(dtypes.FLOAT32)


def _scaled_product(
    a: Tensor, weights: Tensor, *, scales: Tensor, block: int, bias: Tensor | None
) -> Tensor:
    columns, depth = weights.shape
    if block < 1 or scales.shape != (columns, ceil_div(depth, block)):
        raise OperandError(f"the scales {scales} do not suit {weights} in blocks of {block}")
    matrix = weights * f.repeated(scales, 1, block).narrow(1, 0, depth)
    y = f.matmul(a, matrix.cast(a.dtype).move(0, 1))
    return y if bias is None else y + bias


@microsoft("MatMulBlockQuantizedFp4Weight")
def matmul_float4(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    global_scale: Tensor,
    input_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    block_size: int = 16,
) -> Tensor:
    """Multiplies by NVFP4 weights. `input_scale` serves only hardware that rounds `a` to 4 bits."""
    scales = resident(scales).bitcast(_FLOAT8).cast(dtypes.FLOAT32) * global_scale.reshape()
    return _scaled_product(
        a, float4_values(resident(b)), scales=scales, block=block_size, bias=bias
    )


@microsoft("MatMulBlockQuantizedFp8Weight")
def matmul_float8(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    a_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    block_size: int = 128,
) -> Tensor:
    """Multiplies by E4M3 weights. With `a_scale`, it rounds `a` to that format first."""
    if a_scale is not None:
        codes = convert(f.widened(a) / a_scale.reshape(), _FLOAT8, saturate=True)
        a = (codes.cast(dtypes.FLOAT32) * a_scale.reshape()).cast(a.dtype)
    weights = resident(b).cast(dtypes.FLOAT32)
    return _scaled_product(a, weights, scales=resident(scales), block=block_size, bias=bias)
