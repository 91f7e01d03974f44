"""GGUF's block types as tensors.

Constant blocks of most types become a quantized matrix, which kernels widen in registers. The other
types, and blocks that only a run knows, are decoded by elementwise work. A decoder maps bytes
[blocks, bytes of a block] to float32 [blocks, elements of a block].
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import DType
from pyweb.ir.gguf_blocks import BLOCK_TYPES, BlockType, Integers, plane
from pyweb.ir.ops import concat, gather, stored, take, where
from pyweb.ir.tensor import Tensor, apply, constant

_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def matrix(data: Tensor, name: str, *, permits_float16: bool = False) -> Tensor:
    """Returns float32 [K, N], from constant bytes that have a row of blocks for each column."""
    op = p.Dequantize(BLOCK_TYPES[name].format, permits_float16=permits_float16)
    return _dequantized(op, data, p.Repack(name, "codes"), p.Repack(name, "scales"))


def quantized(rows: Tensor, bits: int) -> Tensor:
    """Returns the transpose of constant floats [N, K], as it would be after Q4_0 or Q8_0."""
    op = p.Dequantize(BLOCK_TYPES[f"q{bits}_0"].format, permits_float16=True)
    return _dequantized(op, rows, p.Quantize(bits, "codes"), p.Quantize(bits, "scales"))


def _dequantized(op: p.Dequantize, rows: Tensor, *parts: p.Repack | p.Quantize) -> Tensor:
    columns, inputs = rows.shape[0], []
    for part in parts:
        taken, given = part.block_sizes
        shape = (columns, rows.shape[1] // taken * given)
        inputs.append(Tensor(part, [rows], shape, part.dtype).move(0, 1))
    depth = inputs[0].shape[0] * 32 // op.format.code_bits
    return Tensor(op, inputs, (depth, columns), dtypes.FLOAT32)


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """A block type: its number in a GGUF file, a block's elements and its bytes."""

    number: int
    elements: int
    size: int
    decode: Callable[[Tensor], Tensor]


Decoder = Callable[[Tensor], Tensor]
FORMATS: dict[str, Encoding] = {}


def _format(name: str, *, number: int, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[name] = Encoding(number=number, elements=elements, size=size, decode=decode)
        return decode

    return register


def _bytes(blocks: Tensor, at: int, count: int) -> Tensor:
    return blocks.narrow(1, at, count).cast(dtypes.INT32)


def _float(blocks: Tensor, at: int, dtype: DType = dtypes.FLOAT16) -> Tensor:
    """Returns the little-endian number at byte `at` of each block, as float32 [blocks, 1]."""
    word = dtypes.UINT32 if dtype.bits == 32 else dtypes.UINT16
    bits = blocks.narrow(1, at, 1).cast(word)
    for byte in range(1, dtype.bits // 8):
        bits = bits + blocks.narrow(1, at + byte, 1).cast(word) * 256**byte
    return bits.bitcast(dtype).cast(dtypes.FLOAT32)


def _integers(blocks: Tensor, numbers: Integers) -> Tensor:
    """Returns the values of each block's integers, as int32."""
    parts, below = [], 0
    for bits, positions in numbers.planes:
        position = stored(constant(positions.astype(np.uint16)), resident=True).cast(dtypes.INT32)
        held = take(blocks, position / 8, 1, clamped=True).cast(dtypes.INT32)
        parts.append((apply("shr", held, position & 7) & (2**bits - 1)) * 2**below)
        below += bits
    total: Tensor = sum(parts[1:], parts[0])
    return ((total + 128) & 255 if numbers.signed else total) - numbers.zero


def _fields(blocks: Tensor, at: int, count: int, *, bits: int, run: int) -> Tensor:
    return _integers(blocks, Integers((plane(at, count, bits=bits, run=run),)))


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Returns codes × scale + offset. Each scale and offset applies to one equal group of codes."""
    rows, groups = scales.shape
    grouped = codes.cast(dtypes.FLOAT32).reshape(rows, groups, codes.shape[1] // groups)
    y = grouped * scales.unsqueeze(2)
    return (y if offsets is None else y + offsets.unsqueeze(2)).reshape(*codes.shape)


def look_up(values: Sequence[float], codes: Tensor) -> Tensor:
    """Returns the float32 value that each code stands for."""
    return gather(constant(np.array(values, np.float32)), codes.cast(dtypes.INT32), clamped=True)


def _decoded(kind: BlockType, blocks: Tensor) -> Tensor:
    codes, scales = _integers(blocks, kind.codes), _float(blocks, kind.scale)
    offsets = None if kind.offset is None else _float(blocks, kind.offset)
    if kind.scale_factors:
        scales = _scaled(_integers(blocks, kind.scale_factors), scales)
    if kind.offset_factors and offsets is not None:
        offsets = _scaled(_integers(blocks, kind.offset_factors), -offsets)
    return _scaled(look_up(kind.table, codes) if kind.table else codes, scales, offsets)


FORMATS |= {
    name: Encoding(
        number=x.number, elements=x.elements, size=x.size, decode=functools.partial(_decoded, x)
    )
    for name, x in BLOCK_TYPES.items()
}


@_format("q8_k", number=15, elements=256, size=292)
def _q8_k(blocks: Tensor) -> Tensor:
    codes = blocks.narrow(1, 4, 256).bitcast(dtypes.INT8)
    return _scaled(codes, _float(blocks, 0, dtypes.FLOAT32))


def _trits(blocks: Tensor, at: int, count: int, *, digits: int) -> Tensor:
    """Returns all first digits of `count` bytes, then all second ones, and so on.

    A byte is a fraction of 256, and its digits are those of that fraction in base 3.
    """
    powers = constant(3 ** np.arange(digits, dtype=np.int32)).unsqueeze(1)
    fractions = (_bytes(blocks, at, count).unsqueeze(1) * powers) & 255
    return (fractions * 3 / 256).reshape(blocks.shape[0], digits * count)


@_format("tq1_0", number=34, elements=256, size=54)
def _tq1_0(blocks: Tensor) -> Tensor:
    parts = [
        _trits(blocks, 0, 32, digits=5),
        _trits(blocks, 32, 16, digits=5),
        _trits(blocks, 48, 4, digits=4),
    ]
    return _scaled(concat(parts, 1) - 1, _float(blocks, 52))


@_format("mxfp4", number=39, elements=32, size=17)
def _mxfp4(blocks: Tensor) -> Tensor:
    half_powers = [2.0 ** (exponent - 128) for exponent in range(256)]
    scales = look_up(half_powers, _bytes(blocks, 0, 1))
    return _scaled(look_up(_TWICE_FLOAT4, _fields(blocks, 1, 16, bits=4, run=16)), scales)


@_format("nvfp4", number=40, elements=64, size=36)
def _nvfp4(blocks: Tensor) -> Tensor:
    """Decodes groups of 16 whose scales are float8 numbers without a sign. NaN stands for zero."""
    scales = (blocks.narrow(1, 0, 4) & 127).bitcast(dtypes.BY_NAME["float8_e4m3fn"])
    halves = where(apply("eq", _bytes(blocks, 0, 4) & 127, 127), 0, scales.cast(dtypes.FLOAT32) / 2)
    return _scaled(look_up(_TWICE_FLOAT4, _fields(blocks, 4, 32, bits=4, run=8)), halves)


@_format("q1_0", number=41, elements=128, size=18)
def _q1_0(blocks: Tensor) -> Tensor:
    return _scaled(_fields(blocks, 2, 16, bits=1, run=1) * 2 - 1, _float(blocks, 0))


# GGUF counts plain floats as formats too, with one element a block.
PLAIN = [
    Encoding(number=0, elements=1, size=4, decode=lambda x: _float(x, 0, dtypes.FLOAT32)),
    Encoding(number=1, elements=1, size=2, decode=lambda x: _float(x, 0, dtypes.FLOAT16)),
    Encoding(number=30, elements=1, size=2, decode=lambda x: _float(x, 0, dtypes.BFLOAT16)),
]
