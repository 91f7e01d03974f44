"""`Target` holds all that the compiler knows of the device and of the user's options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

FULL = 128  # workgroups that give every compute unit of a large GPU some work


class MatrixUnit(NamedTuple):
    """Hardware with which a subgroup multiplies [m, k] by [k, n]. Types have WGSL's names."""

    factor: str
    result: str
    m: int
    n: int
    k: int
    subgroup: int  # the most invocations in one

    @property
    def feature(self) -> str:
        """Its name among a device's features."""
        return f"matrix:{self.factor}:{self.result}:{self.m}x{self.n}x{self.k}:{self.subgroup}"

    @staticmethod
    def of(feature: str) -> "MatrixUnit":
        _, factor, result, shape, subgroup = feature.split(":")
        m, n, k = map(int, shape.split("x"))
        return MatrixUnit(factor, result, m, n, k, int(subgroup))


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """The device to compile for.

    Hardware is fastest with tiles in workgroup memory, and a `software` adapter with registers and
    no barriers.

    `forced` maps a kernel to its variant, and `tuned` a tuning file's key to its tiling.
    """

    software: bool
    max_binding: int  # bytes
    features: frozenset[str] = frozenset()  # as `devices/features.py` names them
    fast_float16: bool = False  # whether short partial sums may be accumulated in float16
    forced: Mapping[str, str] = field(default_factory=dict)
    tuned: Mapping[str, str] = field(default_factory=dict)
    has_gpu: bool = True
    may_split: bool = True  # whether to split what exceeds a binding, which fixes all sizes

    @property
    def matrix_units(self) -> list[MatrixUnit]:
        """The matrix units that kernels can use. They also need float16 and subgroups."""
        if not {"f16", "subgroups"} <= self.features:
            return []
        return [MatrixUnit.of(x) for x in sorted(self.features) if x.startswith("matrix:")]

    @property
    def family_reason(self) -> str:
        """The reason to give for a variant that was chosen by the kind of adapter alone."""
        return "software adapter" if self.software else "hardware adapter"


NUMPY = Target(software=True, max_binding=0, has_gpu=False)
