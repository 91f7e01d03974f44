"""Where GGUF's block types keep their codes and scales, and how they become a `Format`.

Repacking only moves bits, so it loses nothing. A K-quant's 6-bit factors get a byte each, which
adds up to 6% to its size.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyweb.ir.dtypes import Array
from pyweb.ir.quantized import Format, Plane, read_planes, write_planes

_CACHED = 2**18  # elements that are repacked at a time, so that the passes stay in the CPU's cache
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


@dataclass(frozen=True)
class Integers:
    """Integer fields in a block, as bit planes from the lowest bits up.

    Each is stored with `zero` added. `signed` bytes take that form once their top bit is flipped.
    """

    planes: tuple[Plane, ...]
    zero: int = 0
    signed: bool = False

    @property
    def count(self) -> int:
        return len(self.planes[0].positions)

    @property
    def bits(self) -> int:
        return sum(plane.bits for plane in self.planes)

    def read(self, blocks: Array) -> Array:
        numbers = read_planes(self.planes, blocks)
        return numbers ^ 128 if self.signed else numbers


@dataclass(frozen=True, kw_only=True)
class BlockType:
    """A block of `size` bytes, whose weights are code × scale + offset.

    `scale` and `offset` are the byte positions of float16 numbers. With `scale_factors`, the block
    is cut into equal parts, each of which multiplies the scale by its factor. `offset_factors` do
    the same to the negated offset.
    """

    number: int  # of the type, in a GGUF file
    size: int
    codes: Integers
    scale: int
    offset: int | None = None
    scale_factors: Integers | None = None
    offset_factors: Integers | None = None
    table: tuple[int, ...] = ()  # what each code stands for

    @property
    def elements(self) -> int:
        return self.codes.count

    @cached_property
    def format(self) -> Format:
        low, *high = self.codes.planes
        plain = Format(
            bits=low.bits,
            high_bits=sum(plane.bits for plane in high),
            block=self.elements,
            zero=128 if self.table else self.codes.zero,
            table=tuple(value + 128 for value in self.table),
        )
        if self.offset is not None:
            plain = replace(plain, group=self.elements, has_offset=True)
        if not (factors := self.scale_factors):
            return plain
        return replace(
            plain,
            group=self.elements,
            block=self.elements // factors.count,
            factor_bits=4 if factors.bits == 4 else 8,
            factor_zero=factors.zero,
        )

    def repacked_size(self, part: str) -> int:
        """Returns the bytes that a block's "codes" or "scales" take in its format."""
        if part == "codes":
            return self.elements * self.format.code_bits // 8
        return 4 * self.format.record_words if self.format.group else 2

    def repacked(self, data: Array, part: str) -> Array:
        """Returns the "codes" or the "scales" of bytes [blocks, size], as bytes [blocks, ...]."""
        result = np.empty((len(data), self.repacked_size(part)), np.uint8)
        if part == "scales" and not self.format.group:
            result[:] = data[:, self.scale : self.scale + 2]
            return result
        step, planes = _CACHED // self.elements, self.format.code_planes(self.elements)
        for start in range(0, len(data), step):
            # With the blocks along the last axis, each operation runs over long rows.
            blocks = data[start : start + step].T
            packed = np.zeros((result.shape[1], blocks.shape[1]), np.uint8)
            if part == "codes":
                write_planes(planes, self.codes.read(blocks.copy()), packed)
            else:
                self._write_records(blocks, packed)
            result[start : start + step] = packed.T
        return result

    def _write_records(self, blocks: Array, records: Array) -> None:
        records[:2] = blocks[self.scale : self.scale + 2]
        if self.offset is not None:
            records[2:4] = blocks[self.offset : self.offset + 2]
        if self.offset_factors:
            records[3] ^= 128  # the offset's sign
        for factors, of_offsets in ((self.scale_factors, False), (self.offset_factors, True)):
            if factors:
                plane = self.format.factor_plane(of_offsets=of_offsets)
                write_planes([plane], factors.read(blocks), records)


def scales_for(blocks: Array, bits: int) -> Array:
    """Returns the scale of each block of floats [blocks, 32], as Q4_0 or Q8_0 chooses it."""
    peaks = np.take_along_axis(blocks, abs(blocks).argmax(axis=1, keepdims=True), 1)
    return peaks / -8 if bits == 4 else abs(peaks) / 127


def codes_for(blocks: Array, scales: Array, bits: int) -> Array:
    """Returns the words of the nearest codes, in a `Format` whose zero is half their range."""
    scaled = blocks * np.where(scales == 0, 0, 1 / scales)
    if bits == 8:
        rounded = np.trunc(scaled + np.copysign(np.float32(0.49999997), scaled))
        return np.asarray(rounded + 128, np.uint8).view(np.uint32)
    codes = np.minimum((scaled + 8.5).astype(np.uint8), 15)
    return np.ascontiguousarray(codes[:, ::2] | codes[:, 1::2] << 4).view(np.uint32)


def plane(at: int, count: int, *, bits: int, run: int) -> Plane:
    """Returns the fields of `bits` bits in `count` bytes.

    Each `run` bytes yield all their lowest fields, then all their next ones, and so on.
    """
    starts = 8 * np.arange(at, at + count).reshape(-1, 1, run)
    return Plane(bits, (starts + np.arange(0, 8, bits)[:, None]).ravel())


def _nibbles(at: int, count: int = 16, *, run: int = 16) -> Plane:
    return plane(at, count, bits=4, run=run)


def _signed_bytes(at: int, count: int) -> Integers:
    return Integers((plane(at, count, bits=8, run=1),), zero=128, signed=True)


def _fields(bits: int, *runs: tuple[range, int]) -> Plane:
    """Returns one field in each byte of some ranges. Each range comes with the field's shift."""
    return Plane(bits, np.concatenate([8 * np.array(run) + shift for run, shift in runs]))


def _six_bits(at: int, *, shift: int) -> Integers:
    """Returns eight of the factors that Q4_K and Q5_K pack into bytes 4 to 15.

    The first four have a byte each. Each of the other four has a nibble of the last four bytes as
    its low bits, and the two spare bits of one of the first four as its high bits.
    """
    own, last = range(at, at + 4), range(12, 16)
    return Integers((_fields(4, (own, 0), (last, shift)), _fields(2, (own, 4), (own, 6))))


_Q4_K = BlockType(
    number=12,
    size=144,
    codes=Integers((_nibbles(16, 128, run=32),)),
    scale=0,
    offset=2,
    scale_factors=_six_bits(4, shift=0),
    offset_factors=_six_bits(8, shift=4),
)

BLOCK_TYPES = {
    "q4_0": BlockType(number=2, size=18, codes=Integers((_nibbles(2),), zero=8), scale=0),
    "q4_1": BlockType(number=3, size=20, codes=Integers((_nibbles(4),)), scale=0, offset=2),
    "q5_0": BlockType(
        number=6,
        size=22,
        codes=Integers((_nibbles(6), plane(2, 4, bits=1, run=1)), zero=16),
        scale=0,
    ),
    "q5_1": BlockType(
        number=7,
        size=24,
        codes=Integers((_nibbles(8), plane(4, 4, bits=1, run=1))),
        scale=0,
        offset=2,
    ),
    "q8_0": BlockType(number=8, size=34, codes=_signed_bytes(2, 32), scale=0),
    "q8_1": BlockType(number=9, size=36, codes=_signed_bytes(4, 32), scale=0),
    "q2_k": BlockType(
        number=10,
        size=84,
        codes=Integers((plane(16, 64, bits=2, run=32),)),
        scale=80,
        offset=82,
        scale_factors=Integers((_fields(4, (range(16), 0)),)),
        offset_factors=Integers((_fields(4, (range(16), 4)),)),
    ),
    "q3_k": BlockType(
        number=11,
        size=110,
        codes=Integers((plane(32, 64, bits=2, run=32), plane(0, 32, bits=1, run=32)), zero=4),
        scale=108,
        scale_factors=Integers((_nibbles(96, 8, run=8), plane(104, 4, bits=2, run=4)), zero=32),
    ),
    "q4_k": _Q4_K,
    "q5_k": replace(
        _Q4_K,
        number=13,
        size=176,
        codes=Integers((_nibbles(48, 128, run=32), plane(16, 32, bits=1, run=32))),
    ),
    "q6_k": BlockType(
        number=14,
        size=210,
        codes=Integers((_nibbles(0, 128, run=64), plane(128, 64, bits=2, run=32)), zero=32),
        scale=208,
        scale_factors=_signed_bytes(192, 16),
    ),
    "iq4_nl": BlockType(
        number=20, size=18, codes=Integers((_nibbles(2),)), scale=0, table=_NONLINEAR
    ),
    "iq4_xs": BlockType(
        number=23,
        size=136,
        codes=Integers((_nibbles(8, 128),)),
        scale=0,
        scale_factors=Integers((_nibbles(4, 4, run=1), plane(2, 2, bits=2, run=1)), zero=32),
        table=_NONLINEAR,
    ),
    "tq2_0": BlockType(
        number=35, size=66, codes=Integers((plane(0, 64, bits=2, run=32),), zero=1), scale=64
    ),
    "q2_0": BlockType(
        number=42, size=18, codes=Integers((plane(2, 16, bits=2, run=1),), zero=1), scale=0
    ),
}
