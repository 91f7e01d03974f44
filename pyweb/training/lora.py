"""`LoRA`: which products get a low-rank adapter."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from pyweb.errors import InputError
from pyweb.ir.dtypes import Array


@dataclass(frozen=True)
class LoRA:
    """Trains a correction of low rank beside each of some products, whose weights stay frozen.

    `targets` are patterns for the names of a language model's linear layers. For ONNX they name
    MatMul, Gemm and MatMulNBits nodes, or their weights. A correction is scaled by `alpha / rank`.
    """

    targets: str | Sequence[str] = "*"
    _: KW_ONLY
    rank: int = 8
    alpha: float = 16.0

    def __post_init__(self) -> None:
        if not isinstance(self.rank, int) or self.rank < 1:
            raise InputError(f"a rank is a whole number of at least 1, not {self.rank!r}.")
        if not (math.isfinite(self.alpha) and self.alpha and self.targets):
            raise InputError("LoRA needs targets, and an alpha that is finite and not 0.")

    @property
    def _patterns(self) -> list[str]:
        return [self.targets] if isinstance(self.targets, str) else list(self.targets)

    @property
    def _scale(self) -> float:
        return self.alpha / self.rank

    def _first_weights(
        self, depth: int, width: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Returns A [depth, rank] and B [rank, width], whose product is zero."""
        down = random.uniform(-1, 1, (depth, self.rank)) / depth**0.5
        return down.astype(np.float32), np.zeros((self.rank, width), np.float32)
