"""`Format` describes how a quantized matrix [K, N] is laid out in GPU memory.

MatMulNBits' weights and GGUF's block types are all such formats. `parts/weights.wgsl` reads any of
them on the GPU, and `Format.widened` is the same in NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyweb.ir.dtypes import Array


class Plane(NamedTuple):
    """A bit field of each number in a block: its width, and its bit position for each number."""

    bits: int
    positions: Array


def read_planes(planes: Sequence[Plane], blocks: Array) -> Array:
    """Reads uint8 numbers [count, blocks] from bytes [size, blocks]. Low planes come first."""
    numbers, below = np.zeros((), np.uint8), 0
    for bits, positions in planes:
        part = blocks[positions // 8]
        part >>= (positions % 8).astype(np.uint8)[:, None]
        part &= 2**bits - 1
        numbers = numbers | part << below if below else part
        below += bits
    return numbers


def write_planes(planes: Sequence[Plane], numbers: Array, blocks: Array) -> None:
    """Writes numbers into bytes whose bits at those positions are zero, reversing `read_planes`."""
    below = 0
    for bits, positions in planes:
        for shift in range(0, 8, bits):
            (chosen,) = np.nonzero(positions % 8 == shift)
            blocks[positions[chosen] // 8] |= (numbers[chosen] >> below & 2**bits - 1) << shift
        below += bits


@dataclass(frozen=True, kw_only=True)
class Format:
    """A weight is (code - zero) × scale + offset. `block` neighbours along K share both numbers.

    **Codes** are in uint32 words [K × (bits + high_bits) / 32, N]. A word holds the low `bits` of
    neighbouring rows, lowest bits first. With `high_bits`, the words of each 32 rows are followed
    by words of their high bits. Those lie in the same byte of their word as the low bits do, so
    that a shift and a mask joins four codes at once. With a `table`, a code stands for its entry.

    **Scales** are floats [K / block, N]. Zeros of that shape may follow, which replace `zero`.

    With a `group`, the scales are instead records of uint32 words, one for every `group` rows. The
    first word has a float16 scale, and above it a float16 offset if the format `has_offset`. With
    `factor_bits`, the other words have an integer factor of the scale for each block, stored with
    `factor_zero` added. Each is followed by a factor of the offset, if there is one.
    """

    bits: int
    block: int
    zero: int
    high_bits: int = 0
    table: tuple[int, ...] = ()  # of 16 bytes
    group: int = 0
    has_offset: bool = False
    factor_bits: int = 0
    factor_zero: int = 0

    @property
    def code_bits(self) -> int:
        return self.bits + self.high_bits

    @property
    def chunk(self) -> int:
        """The rows that a kernel unpacks together. Their codes fill whole words."""
        return 32 if self.group else min(self.block, 32)

    @property
    def unit(self) -> int:
        """The fewest rows that can be cut out as a quantized matrix of their own."""
        return self.group or self.block

    @property
    def record_words(self) -> int:
        return 1 + self.group // self.block * self.factor_bits * (1 + self.has_offset) // 32

    def code_planes(self, count: int) -> list[Plane]:
        """Returns where the codes of `count` rows lie, from the start of a chunk on."""
        chunk, row = np.divmod(np.arange(count), self.chunk)
        start = chunk * self.chunk * self.code_bits
        planes = [Plane(self.bits, start + row * self.bits)]
        if self.high_bits:
            word, byte, field = np.unravel_index(row, (self.bits, 4, 8 // self.bits))
            word, shift = np.divmod((word * (8 // self.bits) + field) * self.high_bits, 8)
            planes.append(Plane(self.high_bits, start + (self.bits + word) * 32 + byte * 8 + shift))
        return planes

    def factor_plane(self, *, of_offsets: bool) -> Plane:
        """Returns where a record has the factors of its scale, or of its offset."""
        index = np.arange(self.group // self.block) * (1 + self.has_offset) + of_offsets
        return Plane(self.factor_bits, 32 + index * self.factor_bits)

    def widened(self, words: Array, scales: Array, zeros: Array | None = None) -> Array:
        """Returns the float32 matrix [K, N]."""
        columns = words.shape[1]
        chunks = _as_blocks(words, self.chunk * self.code_bits // 8)
        codes = read_planes(self.code_planes(self.chunk), chunks)
        if self.table:
            codes = np.array(self.table, np.uint8)[codes]
        values = codes.T.astype(np.float32, order="C").reshape(columns, -1, self.block)
        values -= self.zero if zeros is None else zeros.T[..., None]
        values *= (self._in_records(scales, of_offsets=False) if self.group else scales.T)[
            ..., None
        ]
        if self.has_offset:
            values += self._in_records(scales, of_offsets=True)[..., None]
        return values.reshape(columns, -1).T

    def _in_records(self, words: Array, *, of_offsets: bool) -> Array:
        """Returns each block's scale or offset, as float32 [N, K / block]."""
        records = _as_blocks(words, 4 * self.record_words)
        numbers: Array = (
            records[:4].T.copy().view(np.float16)[:, int(of_offsets)].astype(np.float32)
        )
        if self.factor_bits:
            factors = read_planes([self.factor_plane(of_offsets=of_offsets)], records)
            numbers = numbers * (factors - np.float32(0 if of_offsets else self.factor_zero))
        return numbers.T.reshape(words.shape[1], -1)


def _as_blocks(words: Array, size: int) -> Array:
    """Returns words [W, N] as bytes [size, blocks], with one column's blocks next to each other."""
    return np.ascontiguousarray(words.T).view(np.uint8).reshape(-1, size).T
