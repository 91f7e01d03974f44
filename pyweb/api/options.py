"""Settings of a session and of a run, by onnxruntime's names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pyweb._logging import Log
from pyweb.api.foreign_entries import refuse_if_decisive
from pyweb.api.values import OrtValue, held
from pyweb.errors import InputError
from pyweb.ir.dtypes import Array
from pyweb.loader.settings import Settings

VARIANTS = "pyweb.variants"
FLOAT32 = "pyweb.float32_activations"
FAST_FLOAT16 = "pyweb.fast_float16"
FLOAT16_CACHE = "pyweb.float16_cache"
ADAPTER = "pyweb.adapter"
QUANTIZE = "pyweb.quantize"
TUNING_FILE = "pyweb.tuning_file"
TUNING_SECONDS = "pyweb.tuning_seconds"
KEYS = (
    VARIANTS,
    FLOAT32,
    FAST_FLOAT16,
    FLOAT16_CACHE,
    QUANTIZE,
    ADAPTER,
    TUNING_FILE,
    TUNING_SECONDS,
)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InputError(f"the setting {key!r} has not been added.")
    return entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """Options that a session copies. A config entry of onnxruntime's is refused or harmless."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    logid: str = ""
    # These mean nothing here.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_verbosity_level: int = 0
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _by_name: dict[str, int] = field(default_factory=dict, init=False)
    _by_denotation: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Restores a pickle, with defaults for the fields that an earlier release lacked."""
        SessionOptions.__init__(self)
        for name, value in state[1].items():
            setattr(self, name, value)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the model's initializer of a name with a copy of a value."""
        self._initializers[name] = held(
            value.numpy() if isinstance(value, OrtValue) else value
        ).copy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replaces several initializers. The file that the model names for them need not exist."""
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        refuse_if_decisive(key, value)
        if key.startswith("pyweb.") and key not in KEYS:
            raise InputError(f"there is no setting {key!r}. pyweb has {', '.join(KEYS)}.")
        if key in (FLOAT32, FAST_FLOAT16, FLOAT16_CACHE) and value not in ("0", "1"):
            raise InputError(f'{key} is "0" or "1", not {value!r}.')
        if key == QUANTIZE and str(value) not in ("4", "8"):
            raise InputError(f'{key} is "4" or "8" bits, not {value!r}.')
        if key == TUNING_SECONDS and not str(value).replace(".", "", 1).isdecimal():
            raise InputError(f"{key} is a number of seconds, not {value!r}.")
        self._entries[key] = str(value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._by_denotation[denotation.upper()] = int(size)


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    """Options of a run. Setting `terminate`, from any thread, stops the runs that have them."""

    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    # These, and all config entries, mean nothing here.
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def settings_of(options: SessionOptions) -> Settings:
    fast_float16 = options._entries.get(FAST_FLOAT16) == "1"  # whose operands must be float16
    return Settings(
        variants=options._entries.get(VARIANTS, ""),
        sizes_by_name=options._by_name,
        sizes_by_denotation=options._by_denotation,
        initializers=options._initializers,
        rewrites=bool(options.graph_optimization_level),
        float32_activations=options._entries.get(FLOAT32, "0" if fast_float16 else "1") == "1",
        fast_float16=fast_float16,
        float16_cache=options._entries.get(FLOAT16_CACHE) == "1",
        adapter=options._entries.get(ADAPTER, ""),
        quantize=int(options._entries.get(QUANTIZE, 0)) or None,
        log=Log(options.log_severity_level, options.logid),
    )
