"""Reads the real onnxruntime's options as pyweb's. A setting that pyweb lacks is refused."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from pyweb.api.foreign_entries import DECISIVE, refuse_if_decisive
from pyweb.api.options import KEYS, GraphOptimizationLevel, RunOptions, SessionOptions
from pyweb.dropin import probes
from pyweb.dropin.patching import replace_attribute
from pyweb.dropin.values import own_value
from pyweb.errors import UnsupportedError
from pyweb.sources.source import Source

# onnxruntime has no getters for these, so their calls are recorded as they happen.
_NOTED = (
    "add_free_dimension_override_by_name",
    "add_free_dimension_override_by_denotation",
    "add_initializer",
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
    "register_custom_ops_library",
)
# It holds only the options that were made since `install`, whose every call is therefore known.
_calls: WeakKeyDictionary[Any, list[tuple[str, list[Any]]]] = WeakKeyDictionary()


def note_calls(onnxruntime: ModuleType, changes: ExitStack) -> None:
    def noting(name: str, method: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(method)
        def call(options: Any, *arguments: Any) -> None:
            method(options, *arguments)
            if name == "__init__":
                _calls[options] = []
            elif options in _calls:
                _calls[options].append((name, [x[:] if type(x) is list else x for x in arguments]))

        return call

    owner = onnxruntime.SessionOptions
    for name in {"__init__", *_NOTED} & vars(owner).keys():
        replace_attribute(owner, name, noting(name, getattr(owner, name)), changes)
    changes.callback(_calls.clear)


def session_options(onnxruntime: ModuleType, theirs: Any, model: Source) -> SessionOptions:
    if theirs is None or isinstance(theirs, SessionOptions):
        return theirs or SessionOptions()
    own = SessionOptions(
        graph_optimization_level=GraphOptimizationLevel(int(theirs.graph_optimization_level)),
        enable_profiling=theirs.enable_profiling,
        profile_file_prefix=theirs.profile_file_prefix,
        log_severity_level=theirs.log_severity_level,
        logid=theirs.logid,
    )
    for key in (*KEYS, *DECISIVE):
        with suppress(RuntimeError):  # the key has not been added
            value = theirs.get_session_config_entry(key)
            refuse_if_decisive(key, value)
            own.add_session_config_entry(key, value)
    if theirs not in _calls:
        probes.read_overrides(onnxruntime, theirs, model, into=own)
    for name, arguments in _calls.get(theirs, ()):
        if not hasattr(own, name):
            raise UnsupportedError(f"pyweb has no {name}.")
        getattr(own, name)(*map(own_value, arguments))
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


def run_options(onnxruntime: ModuleType, theirs: Any) -> RunOptions | None:
    if theirs is None or isinstance(theirs, RunOptions):
        return theirs
    own = _Following(logid=theirs.logid, log_severity_level=theirs.log_severity_level)
    own.theirs = theirs
    if probes.has_adapter(onnxruntime, theirs):
        raise UnsupportedError("pyweb has no add_active_adapter. Feed the adapter's weights.")
    return own
