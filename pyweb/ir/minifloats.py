"""Encodes and decodes the floating-point formats that NumPy lacks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Minifloat:
    """A float format, given by the widths of its fields.

    `specials` says which codes are not finite.

    "ieee": the highest exponent. "fn": the highest magnitude is NaN. "fnuz": minus zero is NaN.
    "none": there are none. "scale": there is no sign and no zero, and the highest code is NaN.
    """

    exponent: int
    mantissa: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "none", "scale"]

    @property
    def sign(self) -> int:
        return 1 << (self.exponent + self.mantissa)

    @property
    def largest_code(self) -> int:
        lost = {"ieee": 1 << self.mantissa, "fn": 1, "scale": 1}.get(self.specials, 0)
        return self.sign - 1 - lost

    @property
    def largest(self) -> float:
        return float(self._magnitudes[self.largest_code])

    @property
    def nan_code(self) -> int:
        quiet = self.largest_code + 1 + (1 << self.mantissa >> 1)
        codes = {"ieee": quiet, "fnuz": self.sign, "none": self.sign}
        return codes.get(self.specials, self.sign - 1)

    @property
    def overflow_code(self) -> int:
        return self.largest_code + (self.specials != "none")

    @cached_property
    def _magnitudes(self) -> NDArray[np.float64]:
        """The magnitude of each code, up to the first that overflows."""
        exponent, fraction = np.divmod(np.arange(self.largest_code + 2), 1 << self.mantissa)
        normal = (exponent > 0) | (self.specials == "scale")
        return np.asarray(
            np.ldexp(normal + fraction / 2**self.mantissa, exponent + ~normal - self.bias)
        )

    @cached_property
    def _values(self) -> NDArray[np.float32]:
        positive = np.full(self.sign, np.nan, np.float32)
        positive[: self.largest_code + 1] = self._magnitudes[:-1]
        if self.specials == "ieee":
            positive[self.largest_code + 1] = np.inf
        values = np.concatenate([positive, -positive])
        if self.specials == "fnuz":
            values[self.sign] = np.nan
        return values

    def decode(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._values[codes.astype(np.int32) % (2 * self.sign)])

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Returns the codes of the nearest values, with ties going to the even code."""
        values = values.astype(np.float64)
        middles = (self._magnitudes[1:] + self._magnitudes[:-1]) / 2
        down, up = (np.searchsorted(middles, abs(values), side) for side in ("left", "right"))
        codes = np.minimum(np.where(down % 2, up, down), self.overflow_code)
        signed = np.signbit(values) & (self.specials != "scale")
        if self.specials == "fnuz":
            signed &= codes > 0
        return np.where(np.isnan(values), self.nan_code, codes | (signed * self.sign))
