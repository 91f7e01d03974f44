"""Opens a program's `InferenceSession` on pyweb, or else on onnxruntime."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from pyweb._logging import WARNING, Log
from pyweb._waiting import block
from pyweb.api.device import DeviceLike
from pyweb.api.options import SessionOptions
from pyweb.api.providers import WEBGPU
from pyweb.api.session import InferenceSession
from pyweb.dropin import options, probes
from pyweb.dropin.errors import COUNTERPARTS
from pyweb.errors import Error, InputError, UnsupportedError
from pyweb.executor.entropy import entropy_source
from pyweb.sources.locate import source_of
from pyweb.sources.source import Source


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


@dataclass(kw_only=True)
class Opening:
    """One call of `InferenceSession`. `given` has its arguments by name."""

    onnxruntime: ModuleType
    real_init: Callable[..., None]
    given: Mapping[str, Any]
    device: DeviceLike
    # As pyweb opened them. The program may change the file and the options afterwards.
    source: Source | None = None
    kept_options: Any = None

    @property
    def insists(self) -> bool:
        return self.device != "auto"

    def with_providers(self, providers: Any, provider_options: Any) -> "Opening":
        chosen = {"providers": providers, "provider_options": provider_options}
        return replace(self, given={**self.given, **chosen})

    def on_pyweb(self) -> InferenceSession | None:
        """Opens the session on pyweb.

        Returns None, after a notice, if onnxruntime is to serve it.
        """
        try:
            return self._open_on_pyweb()
        except Exception as error:
            self.raise_if_insisting(error)
            self.announce(error)
            return None

    def _open_on_pyweb(self) -> InferenceSession:
        source: Any = self.source or source_of(self.given["path_or_bytes"], None)
        theirs = self.given.get("sess_options")
        is_theirs = theirs is not None and not isinstance(theirs, SessionOptions)
        self.kept_options = probes.copy_of(self.onnxruntime, theirs) if is_theirs else theirs
        session = InferenceSession(
            source,
            options.session_options(self.onnxruntime, theirs, source),
            [(WEBGPU, self._memory_limit())],
            device=self.device if self.insists else "webgpu",
            strict=not self.insists,  # NumPy is slower than onnxruntime
        )
        session._engine.executor.entropy = entropy_source(probes.seed(self.onnxruntime))
        if self._reads_config() and "ort_config" in session.get_modelmeta().custom_metadata_map:
            raise UnsupportedError("pyweb does not read the ort_config in a model's metadata.")
        self.source = source
        if is_theirs and self.kept_options.optimized_model_filepath:
            self.real_session()  # which writes that file
            self.kept_options.optimized_model_filepath = ""
        return session

    def _memory_limit(self) -> dict[str, Any]:
        """Returns the one option of a GPU's provider that pyweb has."""
        pairs = [x[1] for x in self.given.get("providers") or () if not isinstance(x, str)]
        for each in (*pairs, *(self.given.get("provider_options") or ())):
            if "gpu_mem_limit" in each:
                return {"gpu_mem_limit": int(each["gpu_mem_limit"])}
        return {}

    def _reads_config(self) -> bool:
        default = os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
        return bool(int(self.given.get("kwargs", {}).get("read_config_from_model", default)))

    def on_onnxruntime(self, session: Any) -> None:
        """Initializes an onnxruntime session, from the model and options that pyweb saw, if any."""
        given = dict(self.given)
        if self.source:
            given["sess_options"] = self.kept_options
            if not isinstance(given["path_or_bytes"], bytes):
                given["path_or_bytes"] = block(self.source.saved_copy())
        known = self.onnxruntime.capi._pybind_state.get_available_providers()
        if given.get("providers") and WEBGPU not in known:
            names = [x if isinstance(x, str) else x[0] for x in given["providers"]]
            for key in {"providers", "provider_options"} & {k for k, x in given.items() if x}:
                kept = [x for x, name in zip(given[key], names, strict=False) if name != WEBGPU]
                given[key] = kept or None
        keywords = given.pop("kwargs", {})
        self.real_init(session, **given, **keywords)

    def real_session(self) -> Any:
        session = object.__new__(self.onnxruntime.InferenceSession)
        self.on_onnxruntime(session)
        return session

    def raise_if_insisting(self, error: Exception) -> None:
        if self.insists and isinstance(error, Error):
            state = self.onnxruntime.capi.onnxruntime_pybind11_state
            kind: Any = type(error)
            raise _shared_class(kind, state)(*error.args) from error
        if self.insists:
            raise error

    def announce(self, error: Exception) -> None:
        model = self.given["path_or_bytes"]
        name = repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else "a model"
        reason = (
            str(error).replace("strict is set, but ", "")
            if isinstance(error, Error)
            else repr(error)
        )
        notice(f"onnxruntime runs {name}, because {reason}")
