"""`LoRA`: which products get a low-rank adapter."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from pyweb.errors import InputError
from pyweb.frontend.onnx.adapters import Adapter
from pyweb.frontend.onnx.trainable import matching


@dataclass(frozen=True)
class LoRA:
    """Trains a correction of low rank beside each of some products, whose weights stay frozen.

    `targets` are patterns for the names of MatMul, Gemm and MatMulNBits nodes, or of their weights.
    A correction is scaled by `alpha / rank`.
    """

    targets: str | Sequence[str] = "*"
    _: KW_ONLY
    rank: int = 8
    alpha: float = 16.0

    def __post_init__(self) -> None:
        if not isinstance(self.rank, int) or self.rank < 1:
            raise InputError(f"a rank is a whole number of at least 1, not {self.rank!r}.")

    def _adapters(self, candidates: Sequence[Adapter], *, seed: int) -> list[Adapter]:
        """Returns the adapters, with first weights that leave the model as it is."""
        names = dict.fromkeys(name for x in candidates for name in (x.node, x.weight) if name)
        patterns = [self.targets] if isinstance(self.targets, str) else self.targets
        found, random = set(matching(patterns, names, "product")), np.random.default_rng(seed)
        adapters = []
        for x in candidates:
            if x.node in found or x.weight in found:
                down = random.uniform(-1, 1, (x.depth, self.rank)) / x.depth**0.5
                weights = {
                    f"{x.result}/lora_A": x.dtype.encode(down.astype(np.float32)),
                    f"{x.result}/lora_B": x.dtype.encode(
                        np.zeros((self.rank, x.width), np.float32)
                    ),
                }
                adapters.append(
                    dataclasses.replace(x, scale=self.alpha / self.rank, weights=weights)
                )
        return adapters
