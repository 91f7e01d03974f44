"""Reads the real onnxruntime's options as pyweb's."""

import contextlib
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from pyweb.api.options import KEYS, GraphOptimizationLevel, RunOptions, SessionOptions
from pyweb.api.values import OrtValue
from pyweb.dropin.patching import replace_attribute
from pyweb.errors import UnsupportedError

# onnxruntime does not tell what these were given, so their calls are noted as they happen.
_NOTED = {
    "SessionOptions": (
        "add_free_dimension_override_by_name",
        "add_free_dimension_override_by_denotation",
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
    ),
    "RunOptions": ("add_active_adapter",),
}
_calls: WeakKeyDictionary[Any, list[tuple[str, tuple[Any, ...]]]] = WeakKeyDictionary()


def note_calls(onnxruntime: ModuleType, changes: ExitStack) -> None:
    def noting(name: str, method: Callable[..., None]) -> Callable[..., None]:
        def call(options: Any, *arguments: Any) -> None:
            method(options, *arguments)
            _calls.setdefault(options, []).append((name, arguments))

        return call

    for class_name, names in _NOTED.items():
        owner = getattr(onnxruntime, class_name)
        for name in names & vars(owner).keys():
            replace_attribute(owner, name, noting(name, getattr(owner, name)), changes)


def own_value(value: Any) -> Any:
    """Returns onnxruntime's `OrtValue`s as arrays, also within a list."""
    if isinstance(value, list):
        return list(map(own_value, value))
    is_theirs = type(value).__name__ == "OrtValue" and not isinstance(value, OrtValue)
    return value.numpy() if is_theirs else value


def _replay(theirs: Any, own: object) -> None:
    for name, arguments in _calls.get(theirs, ()):
        if not hasattr(own, name):
            raise UnsupportedError(f"pyweb has no {name}.")
        getattr(own, name)(*map(own_value, arguments))


def session_options(theirs: Any) -> SessionOptions:
    if theirs is None or isinstance(theirs, SessionOptions):
        return theirs or SessionOptions()
    own = SessionOptions(
        graph_optimization_level=GraphOptimizationLevel(int(theirs.graph_optimization_level)),
        enable_profiling=theirs.enable_profiling,
        profile_file_prefix=theirs.profile_file_prefix,
        log_severity_level=theirs.log_severity_level,
        logid=theirs.logid,
    )
    for key in KEYS:
        with contextlib.suppress(RuntimeError):  # the key has not been added
            own.add_session_config_entry(key, theirs.get_session_config_entry(key))
    _replay(theirs, own)
    return own


class _Following(RunOptions):
    """Options whose `terminate` is that of onnxruntime's, which another thread may set."""

    theirs: Any

    @property
    def terminate(self) -> bool:
        return bool(self.theirs.terminate)

    @terminate.setter
    def terminate(self, value: bool) -> None:
        pass


def run_options(theirs: Any) -> RunOptions | None:
    if theirs is None or isinstance(theirs, RunOptions):
        return theirs
    own = _Following(logid=theirs.logid, log_severity_level=theirs.log_severity_level)
    own.theirs = theirs
    _replay(theirs, own)
    return own
