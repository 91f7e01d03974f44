"""Runs ONNX models on any GPU through WebGPU, with onnxruntime's API.

The names below, `pyweb.numpy`, `pyweb.nn`, `pyweb.training` and `pyweb.backend` are the public API.
Everything else is private.
"""

import importlib as _importlib
import typing as _typing

from pyweb._about import (
    __version__,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
)
from pyweb._logging import set_default_logger_severity, set_default_logger_verbosity
from pyweb.errors import (
    DeviceError,
    DeviceLostError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)

if _typing.TYPE_CHECKING:
    from pyweb.api.binding import IOBinding
    from pyweb.api.custom import custom_kernel, custom_op
    from pyweb.api.device import Device
    from pyweb.api.generate import (
        BatchGeneration,
        Conversation,
        Generation,
        generate,
        generate_batch,
    )
    from pyweb.api.gradients import grad, value_and_grad
    from pyweb.api.jit import Jitted, jit
    from pyweb.api.language import Answer, LanguageModel
    from pyweb.api.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
    )
    from pyweb.api.providers import get_all_providers, get_available_providers, get_device
    from pyweb.api.records import ModelMetadata, NodeArg, Stats
    from pyweb.api.session import InferenceSession
    from pyweb.api.speech import Segment, SpeechModel, Transcript
    from pyweb.api.values import OrtValue
    from pyweb.diagnostics.check import Finding
    from pyweb.dropin.installation import Installation, install
    from pyweb.executor.entropy import set_seed

__all__ = [
    "Answer",
    "BatchGeneration",
    "Conversation",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Finding",
    "Generation",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "Installation",
    "Jitted",
    "LanguageModel",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfMemoryError",
    "RunOptions",
    "Segment",
    "SessionOptions",
    "SpeechModel",
    "Stats",
    "Transcript",
    "UnsupportedError",
    "__version__",
    "custom_kernel",
    "custom_op",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "generate",
    "generate_batch",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "grad",
    "install",
    "jit",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "value_and_grad",
]

# These are imported when they are first used, so that the runtime can be imported without the
# front end and the compiler.
_MODULES = {
    "pyweb.api.binding": ("IOBinding",),
    "pyweb.api.custom": ("custom_kernel", "custom_op"),
    "pyweb.api.device": ("Device",),
    "pyweb.api.generate": (
        "BatchGeneration",
        "Conversation",
        "Generation",
        "generate",
        "generate_batch",
    ),
    "pyweb.api.gradients": ("grad", "value_and_grad"),
    "pyweb.api.jit": ("Jitted", "jit"),
    "pyweb.api.language": ("Answer", "LanguageModel"),
    "pyweb.api.options": (
        "ExecutionMode",
        "ExecutionOrder",
        "GraphOptimizationLevel",
        "RunOptions",
        "SessionOptions",
    ),
    "pyweb.api.providers": ("get_all_providers", "get_available_providers", "get_device"),
    "pyweb.api.records": ("ModelMetadata", "NodeArg", "Stats"),
    "pyweb.api.session": ("InferenceSession",),
    "pyweb.api.speech": ("Segment", "SpeechModel", "Transcript"),
    "pyweb.api.values": ("OrtValue",),
    "pyweb.diagnostics.check": ("Finding",),
    "pyweb.dropin.installation": ("Installation", "install"),
    "pyweb.executor.entropy": ("set_seed",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(module), name)
                return globals()[name]
        raise AttributeError(f"module 'pyweb' has no attribute {name!r}")
