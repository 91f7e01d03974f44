"""A session of the real onnxruntime's class, which pyweb serves for as long as it can.

Libraries hold onnxruntime's own `OrtValue`s, which lie on the host. So tensors pass through that.
"""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pyweb._logging import WARNING, Log
from pyweb.api.binding import IOBinding
from pyweb.api.device import DeviceLike
from pyweb.api.providers import WEBGPU
from pyweb.api.session import InferenceSession
from pyweb.api.values import OrtValue
from pyweb.dropin import options
from pyweb.dropin.errors import COUNTERPARTS
from pyweb.errors import Error, InputError, UnsupportedError

_DELEGATED = (
    "end_profiling",
    "get_inputs",
    "get_modelmeta",
    "get_outputs",
    "get_overridable_initializers",
    "get_provider_options",
    "get_providers",
)


@functools.cache
def notice(message: str) -> None:
    """Logs a message once in a process."""
    Log()(WARNING, "pyweb: %s", message)


@functools.cache
def _shared_class(own: type[Error], state: ModuleType) -> type[Error]:
    """Returns a subclass of an error that `except` clauses for onnxruntime's catch too."""
    names = [x for kind, all_of in COUNTERPARTS.items() if issubclass(own, kind) for x in all_of]
    bases = [getattr(state, name) for name in names if hasattr(state, name)]
    if own is InputError:  # onnxruntime checks some inputs in Python
        bases.append(ValueError)
    return type(own.__name__, (own, *bases), {"__reduce__": lambda error: (own, error.args)})


@dataclass(frozen=True)
class Opening:
    """A call of `InferenceSession`, with its arguments by name, which either runtime can answer."""

    onnxruntime: ModuleType
    real_init: Callable[..., None]
    given: Mapping[str, Any]
    insists: bool

    def on_pyweb(self, device: DeviceLike) -> InferenceSession | None:
        """Returns None, after a notice, if onnxruntime is to serve it."""
        theirs = self.given.get("sess_options")
        try:
            if theirs and theirs.optimized_model_filepath:
                if self.insists:
                    notice(
                        "optimized_model_filepath is not written. That needs onnxruntime itself."
                    )
                else:
                    raise UnsupportedError("only onnxruntime writes optimized_model_filepath.")
            return InferenceSession(
                self.given["path_or_bytes"],
                options.session_options(theirs),
                device=device if self.insists else "webgpu",
                strict=not self.insists,  # NumPy is slower than onnxruntime
            )
        except Exception as error:
            self.raise_if_insisting(error)
            self.announce(error)
            return None

    def on_onnxruntime(self, session: Any) -> None:
        given = dict(self.given)
        known = self.onnxruntime.capi._pybind_state.get_available_providers()
        if given.get("providers") and WEBGPU not in known:
            names = [x if isinstance(x, str) else x[0] for x in given["providers"]]
            for key in {"providers", "provider_options"} & {k for k, x in given.items() if x}:
                kept = [x for x, name in zip(given[key], names, strict=False) if name != WEBGPU]
                given[key] = kept or None
        keywords = given.pop("kwargs", {})
        self.real_init(session, **given, **keywords)

    def raise_if_insisting(self, error: Exception) -> None:
        if self.insists and isinstance(error, Error):
            state = self.onnxruntime.capi.onnxruntime_pybind11_state
            kind: Any = type(error)
            raise _shared_class(kind, state)(*error.args) from error
        if self.insists:
            raise error

    def announce(self, error: Exception) -> None:
        model = self.given["path_or_bytes"]
        name = "a model" if isinstance(model, bytes) else repr(os.fspath(model))
        reason = (
            str(error).replace("strict is set, but ", "")
            if isinstance(error, Error)
            else repr(error)
        )
        notice(f"onnxruntime runs {name}, because {reason}")


class Served:
    """What replaces the methods of onnxruntime's session."""

    def _serve(self, own: InferenceSession, opening: Opening) -> None:
        self._pyweb, self._opening = own, opening
        self._real: Any = None  # onnxruntime's own session, once pyweb has failed a run
        self._serving: Any = own
        self._model_path, self._model_bytes = own._model_path, own._model_bytes
        self._sess_options = (
            opening.given.get("sess_options") or opening.onnxruntime.SessionOptions()
        )
        self._providers, self._provider_options = own.get_providers(), own.get_provider_options()

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> list[Any]:
        if self._serving is self._real:
            return self._real.run(output_names, input_feed, run_options)  # type: ignore[no-any-return]
        try:
            feeds = {name: options.own_value(x) for name, x in input_feed.items()}
            return self._pyweb.run(output_names, feeds, options.run_options(run_options))
        except Exception as error:
            self._opening.raise_if_insisting(error)
            failure = error
        # If the fault is the caller's, onnxruntime raises its own error, and pyweb stays.
        outputs: list[Any] = self._real_session().run(output_names, input_feed, run_options)
        self._opening.announce(failure)
        self._serving = self._real
        return outputs

    def _real_session(self) -> Any:
        if self._real is None:
            session = object.__new__(self._opening.onnxruntime.InferenceSession)
            self._opening.on_onnxruntime(session)
            self._real = session
        return self._real

    def run_async(
        self,
        output_names: Any,
        input_feed: Any,
        callback: Any,
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        def reported() -> None:
            try:
                outputs, problem = Served.run(self, output_names, input_feed, run_options), ""
            except Exception as error:  # whoever waits for the callback must get it
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=reported).start()

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> list[Any]:
        outputs = Served.run(self, output_names, input_dict_ort_values, run_options)
        return list(map(self._opening.onnxruntime.OrtValue.ortvalue_from_numpy, outputs))

    def io_binding(self) -> IOBinding:
        return _served_binding(self._opening.onnxruntime.IOBinding)(self)  # type: ignore[no-any-return]

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        feeds = {
            k: x.numpy() if isinstance(x, OrtValue) else x for k, x in iobinding._inputs.items()
        }
        iobinding._take(Served.run(self, list(iobinding._outputs), feeds, run_options))

    def get_session_options(self) -> Any:
        return self._sess_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect: the session runs on WebGPU, whichever providers are asked for."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    disable_fallback = enable_fallback

    @property
    def _sess(self) -> Any:
        """onnxruntime's other methods reach for this. They get a real session."""
        return self._real_session()._sess


def _delegate(name: str) -> Callable[[Served], Any]:
    return lambda session: getattr(session._serving, name)()


for _name in _DELEGATED:
    setattr(Served, _name, _delegate(_name))


class _Binding(IOBinding):
    """A binding that takes and gives onnxruntime's `OrtValue`s."""

    def __init__(self, session: Served) -> None:
        super().__init__(session._pyweb)
        self._their_class = session._opening.onnxruntime.OrtValue

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        shape: Sequence[int] = ortvalue.shape()
        view = self._viewed("cpu", ortvalue.numpy().dtype, shape, ortvalue.data_ptr())
        view._owner = ortvalue  # type: ignore[attr-defined]
        super().bind_ortvalue_output(name, view)

    def get_outputs(self) -> list[Any]:
        return [self._their_class.ortvalue_from_numpy(x.numpy()) for x in super().get_outputs()]


@functools.cache
def _served_binding(real: type) -> type:
    return type(real.__name__, (_Binding, real), {})


def bind(binding: Any, session: Served) -> None:
    """Makes a new object of onnxruntime's `IOBinding` one for a session that pyweb serves."""
    binding.__class__ = _served_binding(session._opening.onnxruntime.IOBinding)
    binding.__init__(session)
