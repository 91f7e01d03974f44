"""Codes that are packed into bytes or words, lowest bits first."""

import math
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.ops.context import known_size
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.frontend.onnx.ops.standard.quantization import resident
from pyweb.ir import dtypes
from pyweb.ir.dims import ceil_div
from pyweb.ir.dtypes import DType
from pyweb.ir.gguf_blocks import BLOCK_TYPES
from pyweb.ir.ops import in_blocks, iota, reduce, stored
from pyweb.ir.tensor import OperandError, Tensor, apply, constant
from pyweb.library import gguf


def bit_fields(x: Tensor, bits: int, count: int) -> Tensor:
    """Splits each element of the last axis into `count` fields of `bits` bits, lowest first."""
    shifts = (iota(count) * bits).cast(x.dtype)
    parts = apply("shr", x.unsqueeze(-1), shifts) & ((1 << bits) - 1)
    return parts.reshape(*x.shape[:-1], x.shape[-1] * count)


def _from_digits(digits: Tensor, *, radix: int, count: int, dtype: DType) -> Tensor:
    """Joins each `count` digits of the last axis, lowest first, into one number."""
    grouped = in_blocks(digits, count, 0).cast(dtype)
    return reduce("add", grouped * _powers(radix, count, dtype), [-1]).entry(-1, 0)


def _powers(radix: int, count: int, dtype: DType) -> Tensor:
    return constant(np.array([radix**digit for digit in range(count)], dtype.numpy))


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
    one_of("format", format, *(f"gguf:{name}" for name in gguf.FORMATS))
    name = format.removeprefix("gguf:")
    form = gguf.FORMATS[name]
    blocks = math.prod(shape) // form.elements
    if x.dtype is not dtypes.UINT8 or shape[-1] % form.elements or x.size != blocks * form.size:
        raise OperandError(f"{x} does not hold {list(shape)} in rows of whole {format} blocks")
    if x.is_constant and name in BLOCK_TYPES and blocks:
        rows = x.reshape(math.prod(shape[:-1]), shape[-1] // form.elements * form.size)
        y = stored(gguf.matrix(rows, name).move(0, 1), resident=True)
    else:
        y = form.decode(resident(x).reshape(blocks, form.size))
    return y.reshape(*shape).cast(dtypes.from_code(output_dtype))
