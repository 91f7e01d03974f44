"""A session of the real onnxruntime's class, which pyweb serves for as long as it can.

Libraries hold onnxruntime's own `OrtValue`s, which lie on the host. So tensors pass through the
host.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from pyweb.api.options import RunOptions
from pyweb.api.session import InferenceSession
from pyweb.dropin import options
from pyweb.dropin.binding import ServedBinding, served_binding_class
from pyweb.dropin.opening import Opening
from pyweb.dropin.values import own_value, their_copy

T = TypeVar("T")

# Whichever runtime serves the session answers these.
_OF_THE_SERVER = (
    "end_profiling",
    "get_inputs",
    "get_modelmeta",
    "get_outputs",
    "get_overridable_initializers",
    "get_provider_options",
    "get_providers",
)
# onnxruntime's other methods read these attributes. They come from a real session.
_OF_ONNXRUNTIME = (
    "_captured_graph_bindings",
    "_input_epdevices",
    "_input_meminfos",
    "_output_meminfos",
    "_profiling_start_time_ns",
    "_sess",
)


class Served:
    """The methods that replace those of onnxruntime's session."""

    def _serve(self, own: InferenceSession, opening: Opening) -> None:
        self._pyweb, self._opening = own, opening
        self._real: Any = None  # onnxruntime's own session, once it has been needed
        self._serving: Any = own
        self._lock = threading.Lock()
        # Libraries read these.
        model, given_options = opening.given["path_or_bytes"], opening.given.get("sess_options")
        is_local = isinstance(model, str | os.PathLike) and os.path.exists(model)
        self._model_path = os.fspath(model) if is_local else own._model_path
        self._model_bytes = own._model_bytes
        self._sess_options = given_options or opening.onnxruntime.SessionOptions()
        self._providers, self._provider_options = own.get_providers(), own.get_provider_options()
        self._inputs_meta, self._outputs_meta = own.get_inputs(), own.get_outputs()
        self._overridable_initializers = own.get_overridable_initializers()
        self._model_meta = own.get_modelmeta()

    def _real_session(self) -> Any:
        with self._lock:
            self._real = self._real or self._opening.real_session()
        return self._real

    def _on_either(
        self,
        run_options: Any,
        on_pyweb: Callable[[RunOptions | None], T],
        on_onnxruntime: Callable[[Any], T],
    ) -> T:
        """Runs on pyweb. If that fails and onnxruntime does not, onnxruntime takes over."""
        if self._serving is self._real:
            return on_onnxruntime(self._real)
        try:
            return on_pyweb(options.run_options(self._opening.onnxruntime, run_options))
        except Exception as error:
            self._opening.raise_if_insisting(error)
            failure = error
        # If the fault is the caller's, onnxruntime raises its own error, and pyweb stays.
        result = on_onnxruntime(self._real_session())
        self._opening.announce(failure)
        self._serving = self._real
        return result

    def _run_on_pyweb(self, names: Any, feeds: Any, run_options: RunOptions | None) -> list[Any]:
        return self._pyweb.run(names, {k: own_value(x) for k, x in feeds.items()}, run_options)

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> list[Any]:
        return self._on_either(
            run_options,
            lambda own: self._run_on_pyweb(output_names, input_feed, own),
            lambda real: real.run(output_names, input_feed, run_options),
        )

    def run_async(
        self,
        output_names: Any,
        input_feed: Any,
        callback: Any,
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        feeds = dict(input_feed)  # the caller may go on to fill it for the next run

        def reported() -> None:
            try:
                outputs, problem = Served.run(self, output_names, feeds, run_options), ""
            except Exception as error:  # whoever waits for the callback must get it
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=reported).start()

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> list[Any]:
        def on_pyweb(own: RunOptions | None) -> list[Any]:
            outputs = self._run_on_pyweb(output_names, input_dict_ort_values, own)
            return [their_copy(self._opening.onnxruntime, x) for x in outputs]

        return self._on_either(
            run_options,
            on_pyweb,
            lambda real: real.run_with_ort_values(output_names, input_dict_ort_values, run_options),
        )

    def io_binding(self) -> Any:
        return served_binding_class(self._opening.onnxruntime.IOBinding)(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not isinstance(iobinding, ServedBinding):  # it was made from `_sess`
            self._real_session().run_with_iobinding(iobinding, run_options)
        elif iobinding._session is not self:
            raise ValueError("this binding belongs to another session.")
        else:
            self._on_either(
                run_options,
                lambda own: iobinding._run_on_pyweb(self._pyweb, own),
                lambda real: iobinding._run_on_onnxruntime(real, run_options),
            )

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Opens the same model again, with the options as they are now, as onnxruntime does."""
        opening = self._opening.with_providers(providers, provider_options)
        if own := opening.on_pyweb():
            self._serve(own, opening)
        else:
            self._opening = opening
            self._serving = self._real = opening.real_session()

    def enable_fallback(self) -> None:
        """Has no effect: `install`'s device decides whether onnxruntime may take over."""

    disable_fallback = enable_fallback


def _of_the_server(name: str) -> Callable[[Served], Any]:
    return lambda session: getattr(session._serving, name)()


def _of_onnxruntime(name: str) -> property:
    return property(lambda session: getattr(session._real_session(), name))


for _name in _OF_THE_SERVER:
    setattr(Served, _name, _of_the_server(_name))
for _name in _OF_ONNXRUNTIME:
    setattr(Served, _name, _of_onnxruntime(_name))
