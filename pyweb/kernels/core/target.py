"""`Target`: all that the compiler knows of the device and of the user's wishes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

FULL = 128  # workgroups that give every compute unit of a large GPU some work


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """Hardware wants tiles in workgroup memory. A `software` adapter wants registers, no barriers.

    `forced` maps a kernel to its variant, and `tuned` a tuning file's key to its tiling.
    """

    software: bool
    max_binding: int  # bytes
    features: frozenset[str] = frozenset()  # of "f16", "subgroups" and "dot4"
    fast_float16: bool = False  # whether products of float16 may be summed in it for a while
    forced: Mapping[str, str] = field(default_factory=dict)
    tuned: Mapping[str, str] = field(default_factory=dict)
    has_gpu: bool = True
    may_split: bool = True  # a tensor that is larger than a binding, which fixes all sizes

    @property
    def family_reason(self) -> str:
        """The reason to give for a variant that was chosen by the kind of adapter alone."""
        return "software adapter" if self.software else "hardware adapter"


NUMPY = Target(software=True, max_binding=0, has_gpu=False)
