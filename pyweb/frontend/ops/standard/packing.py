"""Codes that are packed into bytes or words, lowest bits first."""

import math
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.ops.context import known_size
from pyweb.frontend.ops.registry import one_of, op
from pyweb.frontend.ops.standard.quantization import resident
from pyweb.ir import dtypes
from pyweb.ir.dims import Size, ceil_div
from pyweb.ir.dtypes import DType
from pyweb.ir.functions import concat, iota, pad, reduce, take
from pyweb.ir.tensor import OperandError, Tensor, apply, constant

_BLOCK_BYTES = {
    "q4_0": 18,
    "q4_1": 20,
    "q5_0": 22,
    "q5_1": 24,
    "q8_0": 34,
    "q8_1": 36,
    "iq4_nl": 18,
    "mxfp4": 17,
}
_CODEBOOKS = {
    "iq4_nl": [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
    "mxfp4": [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6],
}


def bit_fields(x: Tensor, bits: int, count: int) -> Tensor:
    """Splits each element of the last axis into `count` fields of `bits` bits, lowest first."""
    shifts = (iota(count) * bits).cast(x.dtype)
    parts = apply("shr", x.unsqueeze(-1), shifts) & ((1 << bits) - 1)
    return parts.reshape(*x.shape[:-1], x.shape[-1] * count)


def _from_digits(digits: Tensor, *, radix: int, count: int, dtype: DType) -> Tensor:
    """Joins each `count` digits of the last axis, lowest first, into one number."""
    size = digits.shape[-1]
    groups = ceil_div(size, count)
    padded = pad(digits, digits.rank - 1, before=0, after=groups * count - size, value=0)
    grouped = padded.cast(dtype).reshape(*digits.shape[:-1], groups, count)
    return reduce("add", grouped * _powers(radix, count, dtype), [-1]).entry(-1, 0)


def _powers(radix: int, count: int, dtype: DType) -> Tensor:
    return constant(np.array([radix**place for place in range(count)], dtype.numpy))


def _grouping(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """Returns the radix, the number of digits in a group, and the bits that a group takes."""
    if bool(bits) == bool(radix and group_size):
        raise OperandError("it needs either bits, or radix and group_size")
    return (2**bits, 1, bits) if bits else (radix, group_size, (radix**group_size - 1).bit_length())


@op("Pack")
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int = 0,
    group_size: int = 0,
    output_type: int = 2,
    radix: int = 0,
) -> Tensor:
    radix, digits, width = _grouping(bits, radix, group_size)
    word = dtypes.from_code(output_type)
    groups = _from_digits(x.move(axis, -1), radix=radix, count=digits, dtype=dtypes.UINT64)
    stream = bit_fields(groups, bits=1, count=width)
    return _from_digits(stream, radix=2, count=word.bits, dtype=word).move(-1, axis)


@op("Unpack")
def unpack(
    x: Tensor, count: Tensor, *, axis: int = -1, bits: int = 0, group_size: int = 0, radix: int = 0
) -> Tensor:
    radix, digits, width = _grouping(bits, radix, group_size)
    wanted, last = known_size(count), x.rank - 1
    used = ceil_div(wanted, digits) * width
    if ceil_div(used, x.dtype.bits) != x.shape[axis]:
        raise OperandError(f"axis {axis} of {x} does not hold {wanted} codes")
    stream = bit_fields(resident(x).move(axis, -1), bits=1, count=x.dtype.bits).narrow(
        last, 0, used
    )
    groups = _from_digits(stream, radix=2, count=width, dtype=dtypes.UINT64)
    codes = groups.unsqueeze(-1) / _powers(radix, digits, dtypes.UINT64) % radix
    codes = codes.cast(dtypes.UINT8).reshape(*groups.shape[:-1], groups.shape[-1] * digits)
    return codes.narrow(last, 0, wanted).move(-1, axis)


@op("DequantizePacked")
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    """Decodes GGUF's formats of 32 elements a block.

    A block starts with its scale, and in q4_1 and q5_1 an offset. It ends with its codes: bytes, or
    nibbles with the first 16 elements in the low ones. In q5, four bytes before them hold the fifth
    bits.
    """
    one_of("format", format, *(f"gguf:{name}" for name in _BLOCK_BYTES))
    name = format.removeprefix("gguf:")
    size: Size = _BLOCK_BYTES[name]
    blocks = resident(x).reshape(math.prod(shape) // 32, size)

    def float16_at(at: int) -> Tensor:
        low, high = (blocks.narrow(1, at + i, 1).cast(dtypes.UINT16) for i in range(2))
        return (low + high * 256).bitcast(dtypes.FLOAT16).cast(dtypes.FLOAT32)

    if name.startswith("q8"):
        y = blocks.narrow(1, size - 32, 32).bitcast(dtypes.INT8).cast(dtypes.FLOAT32) * float16_at(
            0
        )
        return y.reshape(*shape).cast(dtypes.from_code(output_dtype))
    nibbles = blocks.narrow(1, size - 16, 16)
    codes = concat([nibbles & 15, apply("shr", nibbles, 4)], 1)
    if name.startswith("q5"):
        codes = codes + bit_fields(blocks.narrow(1, size - 20, 4), bits=1, count=8) * 16
    if name in _CODEBOOKS:
        book = constant(np.array(_CODEBOOKS[name], np.float32))
        power = blocks.narrow(1, 0, 1).bitcast(dtypes.FLOAT8E8M0).cast(dtypes.FLOAT32)
        scale = power if name == "mxfp4" else float16_at(0)
        y = take(book, codes.cast(dtypes.INT32), 0, clamped=True) * scale
    elif name.endswith("_1"):
        y = codes.cast(dtypes.FLOAT32) * float16_at(0) + float16_at(2)
    else:
        y = (codes.cast(dtypes.FLOAT32) - (16 if name == "q5_0" else 8)) * float16_at(0)
    return y.reshape(*shape).cast(dtypes.from_code(output_dtype))
