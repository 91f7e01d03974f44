"""`Settings`: what a session's options mean for reading, compiling and running its model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pyweb._logging import Log
from pyweb.ir.dtypes import Array


@dataclass(frozen=True, kw_only=True)
class Settings:
    variants: str = ""
    strict: bool = False
    rewrites: bool = True
    float32_activations: bool = True
    fast_float16: bool = False
    float16_cache: bool = False  # whether a float32 decoder generates with one
    quantize: int | None = None  # the bits to round a checkpoint's float matrices to
    adapter: str = ""  # the folder of a LoRA adapter for a checkpoint
    # Sizes for dynamic axes, by an axis's name, and by its denotation in upper case.
    sizes_by_name: Mapping[str, int] = field(default_factory=dict)
    sizes_by_denotation: Mapping[str, int] = field(default_factory=dict)
    initializers: Mapping[str, Array] = field(default_factory=dict)  # in place of the model's
    memory_limit: int | None = None
    log: Log = field(default_factory=Log)
