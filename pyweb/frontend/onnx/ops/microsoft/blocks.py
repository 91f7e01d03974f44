"""onnxruntime's operators on weights that are quantized in blocks."""

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.packing import bit_fields
from pyweb.frontend.onnx.ops.standard.quantization import resident
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import ceil_div
from pyweb.ir.float16 import as_stored
from pyweb.ir.quantized import Format
from pyweb.ir.tensor import OperandError, Tensor, apply, replaced
from pyweb.library.scatter import checked_index


def _dequantize_matrix(
    data: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    *,
    bits: int,
    block: int,
    groups: Tensor | None = None,
    accuracy_level: int = 1,
) -> Tensor:
    """Returns the matrix [blocks × block, N] that bytes [N, ...] and scales [N, blocks] encode.

    Constant operands become a `Dequantize` primitive, which a product's kernel reads packed. Others
    are unpacked by elementwise work. So is a matrix with `groups`, which has a row for each of
    its entries, scaled as the block that the entry names.
    """
    one_of("bits", bits, 2, 4, 8)
    if block < 16 or block & (block - 1):
        raise OperandError(f"the block size {block} is no power of two from 16 on")
    if data.dtype is not dtypes.UINT8:
        raise OperandError(f"the weights are {data}, not uint8")
    columns, blocks = scales.shape
    data = data.reshape(columns, blocks * block * bits // 8)
    parameters = [scales]
    if zeros is not None:
        zeros = zeros.reshape(columns, zeros.size // columns)
        zeros = bit_fields(zeros, bits, 8 // bits) if zeros.dtype is dtypes.UINT8 else zeros
        if zeros.shape[1] < blocks:
            raise OperandError(f"the zero points {zeros} do not suit the scales {scales}")
        parameters.append(zeros.narrow(1, 0, blocks))
    if groups is not None:
        codes = bit_fields(resident(data), bits, 8 // bits).narrow(1, 0, groups.size)
        scale, *given = (f.take(resident(x), groups, 1).cast(scales.dtype) for x in parameters)
        centred: Tensor = codes.cast(scales.dtype) - (given[0] if given else 2 ** (bits - 1))
        return (centred * scale).move(0, 1)
    if not all(x.is_constant for x in (data, *parameters)):
        codes = bit_fields(resident(data), bits, 8 // bits).reshape(columns, blocks, block)
        codes = codes.cast(scales.dtype)
        zero = 2 ** (bits - 1) if zeros is None else parameters[1].cast(scales.dtype).unsqueeze(2)
        return ((codes - zero) * scales.unsqueeze(2)).reshape(columns, blocks * block).move(0, 1)
    words = Tensor(p.Words(), [data], shape=(columns, data.shape[1] // 4), dtype=dtypes.UINT32)
    inputs = [x.move(0, 1) for x in (words, *parameters)]
    # accuracy_level is the activations' narrowest type: unset, float32, float16, bfloat16, int8.
    is_half = as_stored(scales).dtype is dtypes.FLOAT16
    permits_float16 = accuracy_level > 1 if accuracy_level else is_half
    form = Format(bits=bits, block=block, zero=2 ** (bits - 1))
    op = p.Dequantize(form, permits_int8=accuracy_level == 4, permits_float16=permits_float16)
    return Tensor(op, inputs, shape=(blocks * block, columns), dtype=scales.dtype)


@microsoft("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Multiplies by block-quantized weights. An `accuracy_level` may permit rounding `a`."""
    one_of("weight_prepacked", weight_prepacked, 0)
    if a.shape[-1] != K:
        raise OperandError(f"{a} does not suit K={K}")
    if b.is_empty:
        y = f.full((*a.shape[:-1], N), 0, a.dtype)
    else:
        scales = scales.reshape(N, ceil_div(K, block_size))
        matrix = _dequantize_matrix(
            b,
            scales,
            zeros,
            bits=bits,
            block=block_size,
            groups=groups,
            accuracy_level=accuracy_level,
        )
        a = a.reshape(*a.shape[:-1], K)
        y = f.matmul(f.pad(a, a.rank - 1, before=0, after=matrix.shape[0] - K, value=0), matrix)
    return y if bias is None else y + bias


def _take_codes(data: Tensor, indices: Tensor, *, bits: int) -> Tensor:
    """Picks codes along the last axis, where each byte holds several."""
    codes_a_byte = 8 // bits
    checked = checked_index(indices, data.shape[-1] * codes_a_byte)
    picked = f.take(data, checked / codes_a_byte, data.rank - 1, clamped=True)
    mask = (1 << bits) - 1
    return apply("shr", picked, (checked % codes_a_byte * bits).cast(data.dtype)) & mask


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gathers from a block-quantized table, and dequantizes only what was gathered."""
    take_axis, block_axis, last = data.axis(gather_axis), data.axis(quantize_axis), data.rank - 1
    in_bytes = data.dtype is dtypes.UINT8
    in_rows = in_bytes and (take_axis, block_axis, last) == (0, 1, 1)
    if in_rows and data.shape[1] * 8 == scales.shape[1] * block_size * bits:
        # MatMulNBits has this layout too, so a table tied to its weights shares their buffers.
        matrix = _dequantize_matrix(data, scales, zeros, bits=bits, block=block_size)
        return f.gather(matrix.move(0, 1), indices)
    codes = resident(data)
    zeros = None if zeros is None else resident(zeros)
    if in_bytes:
        one_of("bits", bits, 2, 4, 8)
        if zeros is not None:
            zeros = bit_fields(zeros, bits, 8 // bits).narrow(last, 0, scales.shape[last])
    if in_bytes and take_axis == last:
        codes = _take_codes(codes, indices, bits=bits)
    else:
        codes = f.take(codes, indices, take_axis)
        codes = bit_fields(codes, bits, 8 // bits) if in_bytes else codes
    block = block_size or int(data.shape[block_axis])
    entries = data.shape[take_axis] * (8 // bits if in_bytes and take_axis == last else 1)

    def per_element(x: Tensor) -> Tensor:
        """Returns, from a value for each block of the table, one for each gathered code."""
        if take_axis == block_axis:
            return f.take(x, (indices % entries) / block, take_axis)
        x = x.expand(*replaced(x.shape, take_axis, entries))  # one scale may serve all entries
        axis = block_axis + indices.rank - 1 if block_axis > take_axis else block_axis
        gathered = f.take(x, indices, take_axis)
        return f.repeated(gathered, axis, block).narrow(axis, 0, codes.shape[axis])

    default_zero = 2 ** (bits - 1) if in_bytes else 0
    zero = default_zero if zeros is None else per_element(zeros).cast(dtypes.FLOAT32)
    return ((codes.cast(dtypes.FLOAT32) - zero) * f.widened(per_element(scales))).cast(scales.dtype)
