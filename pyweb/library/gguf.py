"""Decodes GGUF's block formats by elementwise work.

A decoder maps bytes [blocks, bytes of a block] to float32 [blocks, elements of a block]. The K
formats hold 256 elements a block, in groups of 16 or 32. Each group has a small integer scale, and
in some formats an offset, which the block's own float16 numbers multiply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.ir.ops import concat, gather, iota, where
from pyweb.ir.tensor import Tensor, apply, constant

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True, kw_only=True)
class Format:
    """A block format: its type number in a GGUF file, a block's elements and its bytes."""

    number: int
    elements: int
    size: int
    decode: Callable[[Tensor], Tensor]


Decoder = Callable[[Tensor], Tensor]
FORMATS: dict[str, Format] = {}


def _format(name: str, *, number: int, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[name] = Format(number=number, elements=elements, size=size, decode=decode)
        return decode

    return register


def _bytes(blocks: Tensor, at: int, count: int) -> Tensor:
    return blocks.narrow(1, at, count).cast(dtypes.INT32)


def _signed_bytes(blocks: Tensor, at: int, count: int) -> Tensor:
    return blocks.narrow(1, at, count).bitcast(dtypes.INT8)


def _float(blocks: Tensor, at: int, dtype: DType = dtypes.FLOAT16) -> Tensor:
    """Returns the little-endian number at one place of each block, as float32 [blocks, 1]."""
    word = dtypes.UINT32 if dtype.bits == 32 else dtypes.UINT16
    bits = blocks.narrow(1, at, 1).cast(word)
    for place in range(1, dtype.bits // 8):
        bits = bits + blocks.narrow(1, at + place, 1).cast(word) * 256**place
    return bits.bitcast(dtype).cast(dtypes.FLOAT32)


def _planes(blocks: Tensor, at: int, count: int, *, bits: int, run: int) -> Tensor:
    """Returns the fields of `bits` bits in `count` bytes, as int32.

    Each `run` bytes yield all their lowest fields, then all their next ones, and so on.
    """
    rows, fields = blocks.shape[0], 8 // bits
    runs = _bytes(blocks, at, count).reshape(rows, count // run, 1, run)
    shifted = apply("shr", runs, (iota(fields) * bits).unsqueeze(1))
    return (shifted & ((1 << bits) - 1)).reshape(rows, count * fields)


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Returns codes × scale + offset, where a scale and an offset serve equally long groups."""
    rows, groups = scales.shape
    grouped = codes.cast(dtypes.FLOAT32).reshape(rows, groups, codes.shape[1] // groups)
    y = grouped * scales.unsqueeze(2)
    return (y if offsets is None else y + offsets.unsqueeze(2)).reshape(*codes.shape)


def look_up(values: Sequence[float], codes: Tensor) -> Tensor:
    """Returns the float32 value that each code stands for."""
    return gather(constant(np.array(values, np.float32)), codes.cast(dtypes.INT32), clamped=True)


def _nibbles(blocks: Tensor, at: int) -> Tensor:
    return _planes(blocks, at, 16, bits=4, run=16)


def _five_bits(blocks: Tensor, at: int) -> Tensor:
    """Returns 32 codes whose top bits fill four bytes, with their nibbles after those."""
    return _planes(blocks, at, 4, bits=1, run=1) * 16 + _nibbles(blocks, at + 4)


@_format("q4_0", number=2, elements=32, size=18)
def _q4_0(blocks: Tensor) -> Tensor:
    return _scaled(_nibbles(blocks, 2) - 8, _float(blocks, 0))


@_format("q4_1", number=3, elements=32, size=20)
def _q4_1(blocks: Tensor) -> Tensor:
    return _scaled(_nibbles(blocks, 4), _float(blocks, 0), _float(blocks, 2))


@_format("q5_0", number=6, elements=32, size=22)
def _q5_0(blocks: Tensor) -> Tensor:
    return _scaled(_five_bits(blocks, 2) - 16, _float(blocks, 0))


@_format("q5_1", number=7, elements=32, size=24)
def _q5_1(blocks: Tensor) -> Tensor:
    return _scaled(_five_bits(blocks, 4), _float(blocks, 0), _float(blocks, 2))


@_format("q8_0", number=8, elements=32, size=34)
def _q8_0(blocks: Tensor) -> Tensor:
    return _scaled(_signed_bytes(blocks, 2, 32), _float(blocks, 0))


@_format("q8_1", number=9, elements=32, size=36)
def _q8_1(blocks: Tensor) -> Tensor:
    return _scaled(_signed_bytes(blocks, 4, 32), _float(blocks, 0))


@_format("q2_k", number=10, elements=256, size=84)
def _q2_k(blocks: Tensor) -> Tensor:
    pairs = _bytes(blocks, 0, 16)
    scales = _scaled(pairs & 15, _float(blocks, 80))
    offsets = _scaled(pairs / 16, -_float(blocks, 82))
    return _scaled(_planes(blocks, 16, 64, bits=2, run=32), scales, offsets)


@_format("q3_k", number=11, elements=256, size=110)
def _q3_k(blocks: Tensor) -> Tensor:
    codes = _planes(blocks, 0, 32, bits=1, run=32) * 4 + _planes(blocks, 32, 64, bits=2, run=32)
    scales = _planes(blocks, 96, 8, bits=4, run=8) + _planes(blocks, 104, 4, bits=2, run=4) * 16
    return _scaled(codes - 4, _scaled(scales - 32, _float(blocks, 108)))


def _scaled_by_six_bits(codes: Tensor, blocks: Tensor) -> Tensor:
    """Applies the eight scales and offsets that q4_k and q5_k pack into bytes 4 to 15.

    The first four scales have a byte each, as do the first four offsets. The two spare bits of such
    a byte top a nibble from the last four bytes, to make one of the later scales or offsets.
    """
    scales, offsets, rest = (_bytes(blocks, at, 4) for at in (4, 8, 12))
    scales = concat([scales & 63, scales / 64 * 16 + (rest & 15)], 1)
    offsets = concat([offsets & 63, offsets / 64 * 16 + rest / 16], 1)
    return _scaled(codes, _scaled(scales, _float(blocks, 0)), _scaled(offsets, -_float(blocks, 2)))


@_format("q4_k", number=12, elements=256, size=144)
def _q4_k(blocks: Tensor) -> Tensor:
    return _scaled_by_six_bits(_planes(blocks, 16, 128, bits=4, run=32), blocks)


@_format("q5_k", number=13, elements=256, size=176)
def _q5_k(blocks: Tensor) -> Tensor:
    codes = _planes(blocks, 16, 32, bits=1, run=32) * 16 + _planes(blocks, 48, 128, bits=4, run=32)
    return _scaled_by_six_bits(codes, blocks)


@_format("q6_k", number=14, elements=256, size=210)
def _q6_k(blocks: Tensor) -> Tensor:
    codes = _planes(blocks, 0, 128, bits=4, run=64) + _planes(blocks, 128, 64, bits=2, run=32) * 16
    return _scaled(codes - 32, _scaled(_signed_bytes(blocks, 192, 16), _float(blocks, 208)))


@_format("q8_k", number=15, elements=256, size=292)
def _q8_k(blocks: Tensor) -> Tensor:
    return _scaled(_signed_bytes(blocks, 4, 256), _float(blocks, 0, dtypes.FLOAT32))


@_format("iq4_nl", number=20, elements=32, size=18)
def _iq4_nl(blocks: Tensor) -> Tensor:
    return _scaled(look_up(_NONLINEAR, _nibbles(blocks, 2)), _float(blocks, 0))


@_format("iq4_xs", number=23, elements=256, size=136)
def _iq4_xs(blocks: Tensor) -> Tensor:
    scales = _planes(blocks, 2, 2, bits=2, run=1) * 16 + _planes(blocks, 4, 4, bits=4, run=1)
    values = look_up(_NONLINEAR, _planes(blocks, 8, 128, bits=4, run=16))
    return _scaled(values, _scaled(scales - 32, _float(blocks, 0)))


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


@_format("tq2_0", number=35, elements=256, size=66)
def _tq2_0(blocks: Tensor) -> Tensor:
    return _scaled(_planes(blocks, 0, 64, bits=2, run=32) - 1, _float(blocks, 64))


@_format("mxfp4", number=39, elements=32, size=17)
def _mxfp4(blocks: Tensor) -> Tensor:
    half_powers = [2.0 ** (exponent - 128) for exponent in range(256)]
    scales = look_up(half_powers, _bytes(blocks, 0, 1))
    return _scaled(look_up(_TWICE_FLOAT4, _nibbles(blocks, 1)), scales)


@_format("nvfp4", number=40, elements=64, size=36)
def _nvfp4(blocks: Tensor) -> Tensor:
    """Decodes groups of 16 whose scales are float8 numbers without a sign. NaN stands for zero."""
    scales = (blocks.narrow(1, 0, 4) & 127).bitcast(dtypes.BY_NAME["float8_e4m3fn"])
    halves = where(apply("eq", _bytes(blocks, 0, 4) & 127, 127), 0, scales.cast(dtypes.FLOAT32) / 2)
    return _scaled(look_up(_TWICE_FLOAT4, _planes(blocks, 4, 32, bits=4, run=8)), halves)


@_format("q1_0", number=41, elements=128, size=18)
def _q1_0(blocks: Tensor) -> Tensor:
    return _scaled(_planes(blocks, 2, 16, bits=1, run=1) * 2 - 1, _float(blocks, 0))


@_format("q2_0", number=42, elements=64, size=18)
def _q2_0(blocks: Tensor) -> Tensor:
    return _scaled(_planes(blocks, 2, 16, bits=2, run=1) - 1, _float(blocks, 0))


# GGUF counts plain floats as formats too, with one element a block.
PLAIN = [
    Format(number=0, elements=1, size=4, decode=lambda x: _float(x, 0, dtypes.FLOAT32)),
    Format(number=1, elements=1, size=2, decode=lambda x: _float(x, 0, dtypes.FLOAT16)),
    Format(number=30, elements=1, size=2, decode=lambda x: _float(x, 0, dtypes.BFLOAT16)),
]
