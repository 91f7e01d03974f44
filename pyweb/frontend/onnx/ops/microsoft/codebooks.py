"""Operators on weights in the formats of bitsandbytes and GGUF, which stay packed on the GPU."""

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.quantization import resident
from pyweb.ir import dtypes
from pyweb.ir.dims import ceil_div
from pyweb.ir.ops import gather, iota, matmul, repeated, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library import gguf

_FLOAT4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FLOAT4 = (*_FLOAT4_MAGNITUDES, *(-x for x in _FLOAT4_MAGNITUDES))
# The quantiles of a normal distribution that the QLoRA paper lists.
_NORMAL_FLOAT4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


@microsoft("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Multiplies by a matrix [N, K] of 4-bit codes, with the high nibble of a byte first.

    Each `block_size` codes share a scale, and a block may run on into the next row.
    """
    one_of("quant_type", quant_type, 0, 1)
    count = N * K
    if (b.size, absmax.size) != (ceil_div(count, 2), ceil_div(count, block_size)):
        raise OperandError(f"{b} and {absmax} do not hold {N} × {K} codes in {block_size}s")
    pairs = resident(b).reshape(b.size, 1).cast(dtypes.INT32)
    codes = (apply("shr", pairs, 4 - 4 * iota(2)) & 15).reshape(2 * b.size).narrow(0, 0, count)
    scales = repeated(widened(resident(absmax)).reshape(absmax.size), 0, block_size)
    values = gguf.look_up(_NORMAL_FLOAT4 if quant_type else _FLOAT4, codes)
    matrix = (values * scales.narrow(0, 0, count)).cast(a.dtype).reshape(N, K)
    return matmul(a, matrix.move(0, 1) if transB else matrix)


@microsoft("GatherPacked")
def gather_packed(
    data: Tensor, indices: Tensor, *, K: int, packed_type: int, output_dtype: int = 16
) -> Tensor:
    """Gathers rows of GGUF blocks and decodes only those. An index out of range picks row 0."""
    formats = {form.number: form for form in (*gguf.FORMATS.values(), *gguf.PLAIN)}
    one_of("packed_type", packed_type, *formats)
    form = formats[packed_type]
    blocks = K // form.elements
    if data.dtype is not dtypes.UINT8 or K % form.elements or data.shape[1] != blocks * form.size:
        raise OperandError(f"a row of {data} does not hold {K} elements of type {packed_type}")
    valid = where((indices >= 0) & (indices < data.shape[0]), indices, 0).cast(dtypes.INT32)
    rows = gather(resident(data), valid, clamped=True)
    y = form.decode(rows.reshape(indices.size * blocks, form.size))
    return y.reshape(*indices.shape, K).cast(dtypes.from_code(output_dtype))
