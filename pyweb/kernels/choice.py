"""Which variants exist, what may be forced, and what a choice looks like."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from pyweb.errors import InputError
from pyweb.tensor.dims import Size

VARIANTS = {
    "matmul": ("tiled", "gemv", "registers"),
    "conv": ("tiled", "registers"),
    "transpose": ("tiled", "registers"),
    "attention": ("tiled", "registers"),
    "reduce": ("workgroup", "serial"),
    "normalize": ("workgroup", "serial"),
    "softmax": ("workgroup", "serial"),
}


@dataclass(frozen=True)
class Preferences:
    """Hardware wants tiles in workgroup memory. Software adapters want registers, no barriers."""

    software: bool
    forced: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def parse(text: str, software: bool) -> "Preferences":
        """From a list such as "hardware, matmul=gemv"; `software` is what the adapter is."""
        forced = {}
        for entry in filter(None, map(str.strip, text.split(","))):
            kernel, _, variant = entry.partition("=")
            if entry in ("hardware", "software"):
                software = entry == "software"
            elif variant in VARIANTS.get(kernel, ()):
                forced[kernel] = variant
            else:
                known = ", ".join(f"{k}={'|'.join(names)}" for k, names in VARIANTS.items())
                raise InputError(f"{entry!r} names no variant. Use hardware, software, {known}.")
        return Preferences(software, forced)


@dataclass(frozen=True, eq=False)
class Choice:
    """`constants` shape the template. `sizes` are baked in where static, and uniforms otherwise."""

    variant: str
    reason: str
    template: str
    workgroups: Size
    constants: dict[str, Hashable]
    sizes: dict[str, Size]
