"""Which variants exist, what may be forced or tuned, and what a choice looks like.

A tiling is a variant with its tile sizes, as in "tiled 16 8 8".
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pyweb.devices.protocol import Gpu
from pyweb.errors import InputError
from pyweb.ir.dims import Size
from pyweb.kernels.step import Step

VARIANTS = {
    "matmul": ("tiled", "gemv", "registers"),
    "conv": ("tiled", "registers"),
    "transpose": ("tiled", "registers"),
    "attention": ("tiled", "split", "registers"),
    "reduce": ("workgroup", "serial"),
    "normalize": ("workgroup", "serial"),
    "softmax": ("workgroup", "serial"),
}


class Tunable(NamedTuple):
    """`key` names the work in a tuning file. The first candidate is what the rules choose."""

    key: str
    candidates: tuple[str, ...]


class Tiling(NamedTuple):
    variant: str
    sizes: list[int]
    reason: str
    tunable: Tunable | None


@dataclass(frozen=True)
class Preferences:
    """Hardware wants tiles in workgroup memory. Software adapters want registers, no barriers."""

    software: bool
    forced: dict[str, str]
    features: frozenset[str]
    max_binding: int
    tuned: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def parse(text: str, gpu: Gpu | None) -> "Preferences":
        """From a list such as "hardware, matmul=gemv"."""
        forced = {}
        software, features = (gpu.adapter.is_software, gpu.features) if gpu else (True, frozenset())
        for entry in filter(None, map(str.strip, text.split(","))):
            kernel, _, variant = entry.partition("=")
            if entry in ("hardware", "software"):
                software = entry == "software"
            elif entry == "portable":
                features = frozenset()
            elif variant in VARIANTS.get(kernel, ()):
                forced[kernel] = variant
            else:
                known = ", ".join(f"{k}={'|'.join(names)}" for k, names in VARIANTS.items())
                raise InputError(
                    f"{entry!r} names no variant. Use hardware, software, portable, {known}."
                )
        return Preferences(software, forced, features, gpu.max_binding if gpu else 0)

    @property
    def adapter(self) -> str:
        return "software adapter" if self.software else "hardware adapter"

    def settle(self, step: Step, tiling: str, reason: str, others: Iterable[str]) -> Tiling:
        """The rules' tiling, unless one of the others has been measured to be faster."""
        tunable = None
        if step.kernel not in self.forced:
            tunable = Tunable(f"{_named(step)}, {tiling}", tuple(dict.fromkeys([tiling, *others])))
            if self.tuned.get(tunable.key) in tunable.candidates[1:]:
                tiling, reason = self.tuned[tunable.key], "tuned"
        variant, *sizes = tiling.split()
        return Tiling(variant, list(map(int, sizes)), reason, tunable)


def _named(step: Step) -> str:
    """A dynamic size is "?". Its class shows in the tiling that the rules choose."""
    shapes = (step.shape, *(x.shape for x in step.operands.values()))
    sizes = ("x".join([str(n) if isinstance(n, int) else "?" for n in shape]) for shape in shapes)
    dtypes = dict.fromkeys(x.expr.dtype.name for x in step.operands.values())
    return " ".join([step.kernel, *dtypes, *sizes])


@dataclass(frozen=True, eq=False)
class Choice:
    """`constants` shape the template. `sizes` are baked in where static; `uniforms` never are.

    A `shared` program bakes in no size or stride, and so serves many layers. That suits software
    adapters, which compile slowly and gain little from constants.
    """

    variant: str
    reason: str
    template: str
    workgroups: Size
    constants: dict[str, Hashable]
    sizes: dict[str, Size]
    uniforms: dict[str, Size] = field(default_factory=dict)
    tunable: Tunable | None = None
    features: tuple[str, ...] = ()
    shared: bool = False
