"""Finds the true elements of a mask, at a cost that depends mostly on their number.

One pass packs the mask into words of 32 bits. All that follows works on those words, and on the
elements that are found.
"""

from typing import NamedTuple

from pyweb.ir import dtypes
from pyweb.ir.ops import in_blocks, iota, reduce, stored, take, where
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.scan import scan
from pyweb.library.sort import count_at_most


class PackedMask(NamedTuple):
    """A mask [rows, n] as uint32 `words` [rows, ⌈n / 32⌉], lowest bit first.

    `ends` counts the true elements up to the end of each word, through all rows.
    """

    words: Tensor
    ends: Tensor

    @staticmethod
    def of(mask: Tensor) -> "PackedMask":
        words = stored(packed_bits(mask))
        counts = _count_bits(words).reshape(words.size)
        return PackedMask(words, scan("add", counts, 0).reshape(*words.shape))

    @property
    def total(self) -> Tensor:
        """The number of true elements."""
        return self.ends.reshape(self.ends.size).entry(0, self.ends.size - 1)

    @property
    def row_ranges(self) -> tuple[Tensor, Tensor]:
        """The number of true elements before each row, and up to its end. Both are [rows, 1]."""
        first = self.ends.narrow(1, 0, 1) - _count_bits(self.words.narrow(1, 0, 1))
        return first, self.ends.narrow(1, self.ends.shape[1] - 1, 1)

    def find(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the row and the column of the n-th true element, for each n in `numbers`."""
        words, ends = (x.reshape(x.size) for x in self)
        index = count_at_most(ends, numbers.reshape(numbers.size)).reshape(*numbers.shape)
        word = take(words, index, 0, clamped=True)
        # The element is the highest bit with at least `later` bits set from it upward.
        later = stored(take(ends, index, 0, clamped=True) - numbers)
        shifted = apply("shr", word.unsqueeze(-1), iota(32).cast(dtypes.UINT32))
        is_reached = _count_bits(shifted) >= later.unsqueeze(-1)
        bit = reduce("add", is_reached.cast(dtypes.INT32), [-1]).reshape(*numbers.shape) - 1
        width = self.words.shape[1]
        return index / width, index % width * 32 + bit


def packed_bits(mask: Tensor) -> Tensor:
    """Returns bools as uint32 words of 32 along the last axis, lowest bit first."""
    bits = apply("shl", 1, iota(32).cast(dtypes.UINT32))
    words = reduce("add", where(in_blocks(mask, 32, False), bits, 0), [-1])
    return words.reshape(*words.shape[:-1])


def _count_bits(x: Tensor) -> Tensor:
    """Returns how many bits of each uint32 are set, as int32, by summing ever wider fields."""
    x = x - (apply("shr", x, 1) & 0x55555555)
    x = (x & 0x33333333) + (apply("shr", x, 2) & 0x33333333)
    x = (x + apply("shr", x, 4)) & 0x0F0F0F0F
    return apply("shr", x * 0x01010101, 24).cast(dtypes.INT32)
