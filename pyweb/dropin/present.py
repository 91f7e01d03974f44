"""Takes over the sessions of an onnxruntime that is installed. All else in it stays as it is.

The class keeps its identity, so a library that has imported it already is served too. Its
`__init__` is replaced by one that moves the new object to a subclass with `Served`'s methods.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from pyweb.api.device import Device, DeviceLike
from pyweb.api.providers import WEBGPU
from pyweb.dropin.binding import served_binding_class
from pyweb.dropin.opening import Opening, notice
from pyweb.dropin.options import note_calls
from pyweb.dropin.patching import replace_attribute
from pyweb.dropin.served import Served
from pyweb.errors import DeviceError


def take_over(
    onnxruntime: ModuleType, wanted: Callable[[], DeviceLike], changes: ExitStack
) -> None:
    real = onnxruntime.InferenceSession
    real_init, real_providers = real.__init__, onnxruntime.get_available_providers
    real_init_binding = onnxruntime.IOBinding.__init__
    signature = inspect.signature(real_init)

    @functools.wraps(real_init)
    def init(session: Any, *arguments: Any, **keywords: Any) -> None:
        # onnxruntime's own quantizer and optimizer need real sessions.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("onnxruntime."):
            return real_init(session, *arguments, **keywords)  # type: ignore[no-any-return]
        given = signature.bind(session, *arguments, **keywords).arguments
        del given["self"]
        opening = Opening(
            onnxruntime=onnxruntime, real_init=real_init, given=given, device=wanted()
        )
        if reason := "" if opening.insists else _lack_of_hardware():
            notice(f"onnxruntime runs all models, because {reason}")
        elif own := opening.on_pyweb():
            session.__class__ = _served_class(session.__class__, real)
            return session._serve(own, opening)  # type: ignore[no-any-return]
        opening.on_onnxruntime(session)

    def init_binding(binding: Any, session: Any) -> None:
        if isinstance(session, Served):
            binding.__class__ = served_binding_class(onnxruntime.IOBinding)
            binding.__init__(session)
        else:
            real_init_binding(binding, session)

    def providers() -> list[str]:
        return list(dict.fromkeys([*real_providers(), WEBGPU]))

    replace_attribute(real, "__init__", init, changes)
    replace_attribute(onnxruntime.IOBinding, "__init__", init_binding, changes)
    replace_attribute(onnxruntime, "get_available_providers", providers, changes)
    note_calls(onnxruntime, changes)


def _lack_of_hardware() -> str:
    """Returns why there is no hardware adapter, or "" if there is one."""
    try:
        device = Device._default()
    except DeviceError as error:
        return str(error)
    advice = 'It is slower than the CPU. device="webgpu" insists on it.'
    return f"{device.name} is a software adapter. {advice}" if device.is_software else ""


@functools.cache
def _served_class(wanted: type, real: type) -> type:
    """Returns a subclass of `wanted` in which `Served` comes after a library's own overrides."""
    if issubclass(wanted, Served):
        return wanted
    bases = (Served, real) if wanted is real else (wanted, _served_class(real, real))
    return type(wanted.__name__, bases, {"__module__": wanted.__module__})
